import gc

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.databases", "tests.pgbouncer", "tests.pooling"]

# The tests import about a million objects. At the default threshold of 700, the garbage collector
# would walk them again and again.
gc.set_threshold(20_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
