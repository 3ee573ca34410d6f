"""Model clients: what a Run calls to get a reply from a language model.

Most programs only give a Run a name such as `anthropic/claude-sonnet-5-5`. Use the classes here to
give a key or a URL in code, to cache replies or to route calls. Each class, and its provider's SDK,
is imported on first use.

- The contract: `client`, `request` and `usage`. `names` turns a name into a client.
- Around every call: `adapter`, with `retry`, `slots`, `partial_reply`, `failures` and `prices`.
- On the Anthropic and OpenAI SDKs: `sdk_adapter`, with `endpoints`, `pools`, `lowering` and
  `fallbacks`.
- One API each: `anthropic_messages`, `openai_responses`, `chat_completions`, `ollama` and `local`.
  `gemini`, `azure`, `bedrock` and `vertex` reuse the first three.
- Clients that wrap others: `cache` and `routing`.
"""

import importlib
from typing import TYPE_CHECKING

from sergent.models.client import (
    CallListener,
    ModelClient,
    ModelError,
    ModelIdentity,
    ModelReply,
    Tokens,
)
from sergent.models.request import ModelRequest

__all__ = [
    "Account",
    "AnthropicModel",
    "Assignment",
    "AzureOpenAIModel",
    "BedrockModel",
    "CachingModel",
    "CallListener",
    "GeminiModel",
    "LocalModel",
    "ModelClient",
    "ModelError",
    "ModelIdentity",
    "ModelReply",
    "ModelRequest",
    "OllamaModel",
    "OpenAICompatibleModel",
    "OpenAIModel",
    "Price",
    "RetryPolicy",
    "Router",
    "Tokens",
    "VertexModel",
]

_MODULE_OF = {
    "Account": "accounts",
    "AnthropicModel": "anthropic_messages",
    "Assignment": "routing",
    "AzureOpenAIModel": "azure",
    "BedrockModel": "bedrock",
    "CachingModel": "cache",
    "GeminiModel": "gemini",
    "LocalModel": "local",
    "OllamaModel": "ollama",
    "OpenAICompatibleModel": "chat_completions",
    "OpenAIModel": "openai_responses",
    "Price": "prices",
    "RetryPolicy": "retry",
    "Router": "routing",
    "VertexModel": "vertex",
}

if TYPE_CHECKING:
    from sergent.models.accounts import Account
    from sergent.models.anthropic_messages import AnthropicModel
    from sergent.models.azure import AzureOpenAIModel
    from sergent.models.bedrock import BedrockModel
    from sergent.models.cache import CachingModel
    from sergent.models.chat_completions import OpenAICompatibleModel
    from sergent.models.gemini import GeminiModel
    from sergent.models.local import LocalModel
    from sergent.models.ollama import OllamaModel
    from sergent.models.openai_responses import OpenAIModel
    from sergent.models.prices import Price
    from sergent.models.retry import RetryPolicy
    from sergent.models.routing import Assignment, Router
    from sergent.models.vertex import VertexModel
else:

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__():
        return __all__
