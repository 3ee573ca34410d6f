"""Connection pools. A connection belongs to the event loop that opened it, so each has its own."""

import functools
import ssl
from collections.abc import AsyncIterator
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import anyio.lowlevel

_OPEN: dict[tuple[Any, Any], tuple[Any, AsyncIterator[None]]] = {}


@functools.cache
def tls_context() -> ssl.SSLContext:
    """Reading the certificates takes longer than all the rest of a call's set-up."""
    import httpx2

    return httpx2.create_ssl_context()


async def pool_for(sdk: Any) -> Any:
    """The running loop's HTTP client for an SDK. Accounts share it, so it keeps no cookies."""
    key = anyio.lowlevel.current_token().native_token, sdk
    if key not in _OPEN:
        _forget_closed_loops()
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))
        pool = sdk.DefaultAsyncHttpxClient(cookies=no_cookies, verify=tls_context())
        closer = _close_with_loop(key, pool)
        _OPEN[key] = pool, closer
        await anext(closer)
    return _OPEN[key][0]


async def _close_with_loop(key: tuple[Any, Any], pool: Any) -> AsyncIterator[None]:
    """Neither asyncio nor trio has a shutdown hook, but both finalize suspended generators."""
    try:
        yield
    finally:
        if _OPEN.pop(key, None):
            with anyio.CancelScope(shield=True):
                await pool.aclose()


def _forget_closed_loops() -> None:
    """An asyncio loop that is closed by hand does not finalize its generators."""
    for loop, sdk in list(_OPEN):
        if hasattr(loop, "is_closed") and loop.is_closed():
            _OPEN.pop((loop, sdk), None)
