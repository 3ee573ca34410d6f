"""Google's Vertex AI, through the Anthropic and OpenAI APIs that it serves."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from sergent.models.adapter import PreparedCall
from sergent.models.anthropic_messages import AnthropicModel
from sergent.models.chat_completions import OpenAICompatibleModel
from sergent.models.client import ModelError
from sergent.models.clouds import CloudAdapter, CloudModel, signed_in
from sergent.models.endpoints import from_environment
from sergent.models.openai_responses import OpenAIModel
from sergent.models.request import ModelRequest
from sergent.models.sdk_adapter import Json

_URL = re.compile(r"(?P<root>.+?)/projects/(?P<project>[^/]+)/locations/(?P<location>[^/]+)")
_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def _parts(url: str) -> re.Match[str]:
    parts = _URL.match(url)
    if parts is None:
        raise ModelError(
            "missing_credentials",
            "Vertex AI needs a project. Set GOOGLE_CLOUD_PROJECT, or give a base_url such as "
            "https://aiplatform.googleapis.com/v1/projects/PROJECT/locations/global.",
        )
    return parts


class _Vertex(CloudAdapter):
    _provider = "vertex"
    _price_provider = "google"
    _url_variable = "GOOGLE_VERTEX_BASE_URL"
    _credentials: Any = None

    def _url_from_environment(self) -> str | None:
        project = from_environment("GOOGLE_CLOUD_PROJECT")
        location = from_environment("GOOGLE_CLOUD_LOCATION") or "global"
        host = _HOSTS.get(location, f"{location}-aiplatform")
        root = from_environment(self._url_variable) or f"https://{host}.googleapis.com"
        return project and f"{root.rstrip('/')}/v1/projects/{project}/locations/{location}"

    async def _prepare(self, request: ModelRequest) -> PreparedCall:
        _parts(self.endpoint)
        return await super()._prepare(request)

    def _key_from_environment(self) -> str:
        remedy = "Run `gcloud auth application-default login`, or give an access token as api_key="
        return signed_in(self._access_token, "Google Cloud", "vertex", remedy)

    def _access_token(self) -> str:
        """A token for the Application Default Credentials, kept until it runs out."""
        import google.auth
        from google.auth.transport.requests import Request

        self._credentials = self._credentials or google.auth.default(scopes=[_SCOPE])[0]
        if not self._credentials.valid:
            self._credentials.refresh(Request())
        return str(self._credentials.token)


class _Claude(_Vertex, AnthropicModel):
    def _new_client(self, key: str | None, url: str, **options: object) -> Any:
        parts = _parts(url)
        return self._sdk.AsyncAnthropicVertex(
            access_token=key,
            base_url=parts["root"],
            project_id=parts["project"],
            region=parts["location"],
            **options,
        )


class _Gpt(_Vertex, OpenAIModel):
    _path = "/publishers/openai/v1"


class _Other(_Vertex, OpenAICompatibleModel):
    _path = "/endpoints/openapi"
    _takes_bounds = False  # as for `GeminiModel`

    def _parameters(self, request: ModelRequest) -> Json:
        with_publisher = self._model if "/" in self._model else f"google/{self._model}"
        return super()._parameters(request) | {"model": with_publisher}


class VertexModel(CloudModel):
    """A client for a model on Google's Vertex AI.

    The name `vertex/<model>` gives one with the defaults. A key or URL that is not given is read
    from the environment at each call.

    Args:
        model: Vertex AI's name for the model. It decides whether Anthropic's API or one of OpenAI's
            is used.
        api_key: An OAuth access token, or a function that returns the current one. The default is a
            token for your Application Default Credentials.
        base_url: A URL that ends in `/projects/PROJECT/locations/LOCATION`. The default is made
            from `GOOGLE_CLOUD_PROJECT` and `GOOGLE_CLOUD_LOCATION`.
        prices: Your own prices by model name. They override the public ones.
        retry: How often to try again after a transient failure.
        max_concurrent_calls: The most requests in flight at once. Further calls wait in order.

    Raises:
        ValueError: `model` is empty, `base_url` is not an http or https URL, `max_concurrent_calls`
            is below 1.
        TypeError: An argument has the wrong type.
    """

    _adapters: ClassVar[Mapping[str, type[CloudAdapter]]] = {
        "claude": _Claude,
        r"^gpt-\d": _Gpt,
        "": _Other,
    }
