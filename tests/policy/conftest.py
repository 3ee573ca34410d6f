import pytest

from sergent.policy import Grant, MemoryPolicyStore, Policy, Principal, SqlPolicyStore
from tests.policy.bank import new_bank

EVERYTHING = Grant(operations="*", edit=True, undo="any", consent="autonomous")


@pytest.fixture(params=["memory-asyncio", "memory-trio", "sqlite-trio", "postgres-asyncio"])
def setting(request):
    return request.param.split("-")


@pytest.fixture
def anyio_backend(setting):
    return setting[1]


@pytest.fixture
def sql_store(setting, request):
    return None if setting[0] == "memory" else request.getfixturevalue(f"{setting[0]}_store")


@pytest.fixture
def policy_store(sql_store):
    return SqlPolicyStore(sql_store) if sql_store else MemoryPolicyStore()


@pytest.fixture
def policy(policy_store):
    return Policy(ceiling=EVERYTHING, default=Grant(operations="*"), store=policy_store)


@pytest.fixture
def bank(policy):
    return policy.authority(new_bank(), name="bank", policy="rebase")


@pytest.fixture
def ann(policy):
    return policy.acting_as(Principal("ann"))


@pytest.fixture
def bob(policy):
    return policy.acting_as(Principal("bob"))
