"""What Azure, Bedrock and Vertex AI share: short-lived tokens, and models of several makers."""

import re
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import anyio.to_thread

from sergent.models.client import CallListener, ModelError, ModelReply
from sergent.models.endpoints import ApiKey
from sergent.models.prices import Price
from sergent.models.request import ModelRequest
from sergent.models.retry import DEFAULT_RETRY, RetryPolicy
from sergent.models.sdk_adapter import SdkAdapter

_SIGNING_IN = threading.Lock()


class CloudAdapter(SdkAdapter[Any]):
    _default_url: ClassVar[str | None] = None
    _hosted = True

    async def _find_key(self, request: ModelRequest) -> str | None:
        """Getting a token may take a blocking request, so it is kept off the event loop."""
        find = partial(self._key, ambient=request.ambient_keys)
        try:
            return await anyio.to_thread.run_sync(find, abandon_on_cancel=True)
        except ModelError:
            raise
        except Exception as error:  # its text may hold a secret
            cause = type(error).__name__
        raise ModelError(
            "missing_credentials",
            f"The api_key function of {self.name} gave no token ({cause}). Call it to see why.",
        )


def signed_in(get_token: Callable[[], str], cloud: str, extra: str, remedy: str) -> str:
    """Get a token, or raise `missing_credentials`.

    Only the type of the credential library's error is kept, since its text may hold a secret.
    """
    try:
        with _SIGNING_IN:  # so that calls at once share one token
            return get_token()
    except ImportError:
        message = f"Signing in to {cloud} needs a package: pip install 'sergent[{extra}]'."
    except Exception as error:
        message = f"No usable {cloud} credentials were found ({type(error).__name__})."
    raise ModelError("missing_credentials", f"{message} {remedy}.")


class CloudModel:
    """A client that picks its adapter by the model's name, since each maker has its own API."""

    _adapters: ClassVar[Mapping[str, type[CloudAdapter]]]
    """By a pattern for the model's name. The first match wins, and the last matches anything."""
    _hosted = True
    _default_url = None

    def __init__(
        self,
        model: str,
        *,
        api_key: ApiKey | None = None,
        base_url: str | None = None,
        prices: Mapping[str, Price] | None = None,
        retry: RetryPolicy = DEFAULT_RETRY,
        max_concurrent_calls: int = 64,
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise ValueError(f"{type(self).__name__} needs the name of a model, not {model!r}.")
        adapter = next(a for pattern, a in self._adapters.items() if re.search(pattern, model))
        self._model = model
        self._adapter = adapter(
            model,
            api_key=api_key,
            base_url=base_url,
            prices=prices,
            retry=retry,
            max_concurrent_calls=max_concurrent_calls,
        )

    @property
    def name(self) -> str:
        """The name that records show, as `provider/model`."""
        return self._adapter.name

    @property
    def endpoint(self) -> str:
        """The base URL that a call would go to now, or "" if none is set."""
        return self._adapter.endpoint

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._model!r})"

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        """Ask the model, and try again after a transient failure if the retry policy allows.

        Args:
            request: The messages, the schema of the reply, and the settings.
            listener: Is told of each attempt, and of the text as it arrives.

        Returns:
            The model's text, with its tokens and cost where they are known.

        Raises:
            ModelError: No attempt gave a usable reply. Its `kind` says why.
        """
        return await self._adapter.complete(request, listener)
