from tests.tables.conftest import anyio_backend, app

__all__ = ["anyio_backend", "app"]
