import agents
import langsmith
import pytest

from tests.integrations.frameworks import FRAMEWORKS


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the frameworks run on nothing else


@pytest.fixture(autouse=True, scope="session")
def no_tracing():
    agents.set_tracing_disabled(True)
    langsmith.configure(enabled=False)


@pytest.fixture(params=FRAMEWORKS, ids=lambda each: each.__name__)
def framework(request):
    return request.param
