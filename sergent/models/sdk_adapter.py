"""The base of the clients that use the Anthropic or the OpenAI SDK, which have the same design.

A subclass sets the class variables, builds the request's parameters, and supplies a
`ResponseReader`. This module finds the key and URL, sends the request, and translates SDK errors.
"""

import base64
import importlib
import inspect
import json
import re
import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import anyio.lowlevel
import anyio.to_thread
from pyrsistent import thaw

from sergent.models.adapter import Adapter, PreparedCall
from sergent.models.client import ModelError
from sergent.models.endpoints import ApiKey, checked_url, from_environment, required, usable_key
from sergent.models.failures import failure, is_unbilled, reported, unreachable
from sergent.models.fallbacks import Fallback, KnownFallbacks, Negotiation, unfenced
from sergent.models.partial_reply import PartialReply
from sergent.models.pools import pool_for, tls_context
from sergent.models.prices import Price, cost_at, listed_cost, price_table
from sergent.models.request import Image, ModelRequest
from sergent.models.retry import DEFAULT_RETRY, RetryPolicy

Json = dict[str, Any]
SdkClient = TypeVar("SdkClient")

_STREAM_TYPE = re.compile(r"event-?stream")
_PLACEHOLDER_KEY = "no-key"  # the SDKs insist on one
_IMPORTING = threading.Lock()


class ResponseReader(Protocol):
    """Reads one response, as plain JSON, into a `PartialReply`."""

    def event(self, event: Json) -> None: ...

    def whole(self, body: Json) -> bool:
        """Read a reply that was not streamed. False if the body is no completion."""

    def finish(self) -> None:
        """Raise `ModelError` unless the reply came to a proper end."""


class SdkAdapter(Adapter, Generic[SdkClient]):
    _client_class: ClassVar[str]
    _client_options: ClassVar[Json] = {}
    _key_variable: ClassVar[str]
    _url_variable: ClassVar[str]
    _default_url: ClassVar[str | None]
    _path: ClassVar[str] = ""
    """Where the API is under the base URL."""
    _hosted: ClassVar[bool] = True
    """A hosted provider needs a key."""
    _price_provider: ClassVar[str | None] = None
    """Whose public prices apply, by its name in genai-prices. Without one, the URL decides."""
    _fallbacks: ClassVar[Sequence[Fallback]] = ()
    """What to change in a request that the server refuses, the mildest first."""

    def __init__(
        self,
        model: str,
        *,
        api_key: ApiKey | None = None,
        base_url: str | None = None,
        client: SdkClient | None = None,
        prices: Mapping[str, Price] | None = None,
        retry: RetryPolicy = DEFAULT_RETRY,
        max_concurrent_calls: int = 64,
    ) -> None:
        super().__init__(model, retry, max_concurrent_calls)
        if not (api_key is None or isinstance(api_key, str) or callable(api_key)):
            raise TypeError(f"api_key must be a str or a function, not {type(api_key).__name__}.")
        self._api_key = api_key
        self._base_url = None if base_url is None else checked_url(base_url, "base_url")
        self._given_client = None if client is None else self._adopt(client)
        self._prices = price_table(prices)
        self._sdk: Any = None
        self._known_fallbacks = KnownFallbacks()

    @abstractmethod
    def _parameters(self, request: ModelRequest) -> Json: ...

    @abstractmethod
    def _resource(self, client: SdkClient) -> Any:
        """The part of the SDK's client that has `create`."""

    @abstractmethod
    def _reader(self, reply: PartialReply) -> ResponseReader: ...

    def _restored(self, text: str, request: ModelRequest) -> str:
        """Undo in a reply's text whatever `_parameters` changed in the schema."""
        return text

    def _adopt(self, client: Any) -> Any:
        """Check the user's SDK client, and copy it with the options that Sergent needs."""
        if self._api_key is not None or self._base_url is not None:
            raise ValueError("A ready client has its own key and URL. Give one or the other.")
        packages = {base.__module__.partition(".")[0] for base in type(client).__mro__}
        if self._sdk_package not in packages or not inspect.iscoroutinefunction(client.close):
            raise TypeError(
                f"client must be an {self._sdk_package}.{self._client_class}, "
                f"not {type(client).__name__}."
            )
        # Its one pool serves every event loop, and a connection that one loop left open would
        # fail in the next.
        return client.with_options(max_retries=0, default_headers={"Connection": "close"})

    @property
    def endpoint(self) -> str:
        """The base URL that a call would go to now, or "" if none is set."""
        if self._given_client is not None:
            return str(self._given_client.base_url).rstrip("/")
        url = self._base_url or self._url_from_environment() or self._default_url or ""
        return url and url.rstrip("/").removesuffix(self._path) + self._path

    def _url_from_environment(self) -> str | None:
        return from_environment(self._url_variable)

    def _key(self, *, ambient: bool) -> str | None:
        if self._given_client is not None:
            return getattr(self._given_client, "api_key", None) or getattr(
                self._given_client, "auth_token", None
            )
        if self._api_key is not None:
            return usable_key(self._api_key)
        if ambient:
            key = self._key_from_environment()
            return key and usable_key(key)
        if self._hosted:
            raise ModelError(
                "missing_credentials",
                f"{self.name} may not take a key from the environment here. "
                "Give it api_key=, or use a Router with an Account.",
            )
        return None

    async def _find_key(self, request: ModelRequest) -> str | None:
        return self._key(ambient=request.ambient_keys)

    def _key_from_environment(self) -> str | None:
        return required(self._key_variable, f"your API key, to use {self.name}")

    async def _prepare(self, request: ModelRequest) -> PreparedCall:
        url = self.endpoint or required(self._url_variable, f"the URL that serves {self.name}")
        try:
            checked_url(url, self._url_variable)
        except ValueError as error:
            raise ModelError("missing_credentials", str(error)) from None
        key = await self._find_key(request)
        if self._sdk is None:
            await anyio.to_thread.run_sync(self._import_sdk, abandon_on_cancel=True)
        client = self._given_client or self._client(key, url, await pool_for(self._sdk))
        parameters = self._parameters(request)
        negotiation = Negotiation(self._fallbacks, self._known_fallbacks, url, request, parameters)
        return PreparedCall(
            attempt=partial(self._send_with_fallbacks, client, negotiation),
            cost=partial(self._cost, url),
            sdk_version=self._sdk.__version__,
            secret=key,
        )

    def _import_sdk(self) -> None:
        """It takes seconds, so it is kept off the event loop and out of the call's time limit."""
        with _IMPORTING:
            sdk = importlib.import_module(self._sdk_package)
            importlib.import_module("genai_prices.data")
            tls_context()
        self._sdk = sdk

    def _client(self, key: str | None, url: str, pool: object) -> Any:
        client = self._new_client(key, url, max_retries=0, http_client=pool, **self._client_options)
        if self._api_key is not None or self._provider != self._sdk_package:
            # The SDK has read these from the environment. They may hold secrets, so they go only to
            # the SDK's own provider, with the environment's key. No public option leaves the
            # headers unread: `default_headers` and `with_options` both merge them in again.
            client._custom_headers = {}
            client.organization = client.project = client.admin_api_key = None
        return client

    def _new_client(self, key: str | None, url: str, **options: object) -> Any:
        client_class = getattr(self._sdk, self._client_class)
        return client_class(api_key=key or _PLACEHOLDER_KEY, base_url=url, **options)

    async def _send_with_fallbacks(
        self, client: Any, negotiation: Negotiation, reply: PartialReply
    ) -> None:
        parameters, request = negotiation.parameters, reply.request
        # The SDKs would let a nested `extra` replace a whole parameter, the schema included.
        extra = {k: _merged(parameters.get(k), v) for k, v in thaw(request.settings.extra).items()}
        try:
            await self._send(client, {**parameters, "extra_body": extra}, reply)
        except ModelError as error:
            reply.amended = not reply.text and negotiation.fall_back(error)
            raise
        negotiation.remember()
        text = reply.text
        reply.set_final_text(
            self._restored(text, request) if negotiation.constrained else unfenced(text)
        )

    async def _send(self, client: Any, parameters: Json, reply: PartialReply) -> None:
        import httpx2

        sdk, response = self._sdk, None
        create = self._resource(client).with_streaming_response.create
        seconds = reply.request.settings.timeout_seconds
        try:
            async with create(**parameters, stream=True, timeout=seconds) as response:
                reply.request_id = _request_id(response.headers)
                await self._read(response, self._reader(reply))
        except sdk.APIStatusError as error:
            status, headers = error.status_code, error.response.headers
            reply.request_id = _request_id(headers)
            found = reported(error.body, status, headers)
            reply.unbilled = is_unbilled(status) and found.kind != "invalid_response"
            raise found from None
        except sdk.APITimeoutError:
            raise failure("timeout") from None
        except (sdk.APIConnectionError, httpx2.RequestError) as error:
            cause = error.__cause__ or error
            if response is not None:
                raise failure("incomplete_stream", _described(cause)) from None
            reply.unbilled = isinstance(cause, httpx2.ConnectError)
            raise unreachable(client.base_url, _described(cause)) from None
        except sdk.APIError as error:
            raise reported(error.body or error.message) from None
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            reply.unbilled = response is None
            problem = "the request cannot be sent" if reply.unbilled else "its answer is malformed"
            raise failure("provider_error", f"{problem}: {_described(error)}") from None

    async def _read(self, response: Any, reader: ResponseReader) -> None:
        if _STREAM_TYPE.search(response.headers.get("content-type", "")):
            # Plain JSON, since the SDKs build their typed events unchecked and at some cost.
            events = await response.parse(to=self._sdk.AsyncStream[object])
            async with events:
                while (event := await anext(events, None)) is not None:
                    reader.event(event)
                    await anyio.lowlevel.checkpoint_if_cancelled()  # buffered events never wait
        else:
            read_whole(await response.text(), reader)
        reader.finish()

    def _cost(self, url: str, reply: PartialReply) -> Decimal | None:
        if reply.tokens is None:
            return None
        models = dict.fromkeys([self._model, str(reply.model or self._model)])
        for name in (self.name, *models):
            if name in self._prices:
                return cost_at(self._prices[name], reply.tokens)
        for model in models:
            cost = listed_cost(
                model,
                reply.tokens,
                provider=self._price_provider,
                url=url,
                context=reply.price_context,
            )
            if cost is not None:
                return cost
        return None


def in_base64(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{in_base64(image)}"


def read_whole(text: str | bytes, reader: ResponseReader) -> None:
    """Read what is not an SDK's stream: a gateway's page, an error or a whole reply."""
    try:
        body = json.loads(text)
    except ValueError:
        body = None
    if isinstance(body, dict) and reader.whole(body):
        return
    if isinstance(body, dict) and body.get("error"):
        raise reported(body)
    said = text if isinstance(text, str) else text.decode(errors="replace")
    raise failure("provider_error", f"check the base URL; it answered 200 with: {said}")


def _merged(ours: object, theirs: object) -> object:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: _merged(ours.get(key), value) for key, value in theirs.items()}
    return theirs


def _request_id(headers: Mapping[str, str]) -> str | None:
    names = ("request-id", "x-request-id", "x-amzn-requestid", "apim-request-id")
    return next(filter(None, map(headers.get, names)), None)


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
