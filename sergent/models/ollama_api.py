"""Requests to Ollama's own API, sent through the OpenAI SDK's client with its key and headers."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any, Self

from sergent.models.client import ModelError
from sergent.models.sdk_adapter import Json

_OLDEST = (0, 12, 6)  # the first release that obeys `truncate` and `shift`
_UNVERSIONED = (0, 0, 0)  # a build from source
_REFUSED_BY_PROXY = (403, 404, 405, 501)  # how a proxy refuses a path


class WouldDropInput(ModelError):
    """The server would leave out part of the prompt and answer all the same, so it is not asked."""

    def __init__(self, message: str) -> None:
        super().__init__("provider_error", message)


class OllamaChat:
    """`/api/chat`, in the shape of the SDK's own resources."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._api = str(client.base_url).rstrip("/").removesuffix("/v1") + "/api"

    @property
    def with_streaming_response(self) -> Self:
        return self

    @asynccontextmanager
    async def create(self, *, body: Json, timeout: float, **_: object) -> AsyncIterator[Any]:
        import httpx2

        await self._check_version()
        if any("images" in message for message in body["messages"]):
            await self._check_vision(body["model"])
        response = await self._client.post(
            f"{self._api}/chat",
            body=body,
            cast_to=httpx2.Response,
            options={"timeout": timeout},
            stream=True,
        )
        async with aclosing(response):
            yield response

    async def _check_version(self) -> None:
        """Refuse a server so old that it drops messages, which no reply would show.

        It is asked at each call, since the server behind a URL can be replaced at any time.
        """
        said = await self._ask(self._client.get, "version")
        numbers = tuple(int(n) for n in re.findall(r"\d+", str(said.get("version")))[:3])
        if _UNVERSIONED < numbers < _OLDEST:
            raise WouldDropInput(
                f"Ollama {said['version']} cuts a long prompt without saying so. "
                f"Upgrade it to {'.'.join(map(str, _OLDEST))} or later."
            )

    async def _check_vision(self, model: str) -> None:
        said = await self._ask(self._client.post, "show", body={"model": model})
        if "vision" not in said.get("capabilities", ["vision"]):
            raise WouldDropInput("This model reads text only. Use one with vision for images.")

    async def _ask(self, send: Any, path: str, **arguments: object) -> Json:
        """Get the server's answer, or `{}` if a proxy does not pass this path on."""
        from openai import APIStatusError

        try:
            said = await send(f"{self._api}/{path}", cast_to=object, **arguments)
        except APIStatusError as error:
            if error.status_code in _REFUSED_BY_PROXY:
                return {}
            raise
        return said if isinstance(said, dict) else {}
