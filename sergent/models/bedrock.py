"""Amazon Bedrock, through the Anthropic and OpenAI APIs of its runtime endpoint."""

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

_REGION = r"[a-z]+(?:-[a-z]+)+-\d+"
_REGION_IN_URL = re.compile(rf"\bbedrock-[a-z-]+\.({_REGION})\.")


def _region() -> str | None:
    region = from_environment("AWS_REGION") or from_environment("AWS_DEFAULT_REGION") or ""
    return region if re.fullmatch(_REGION, region) else None


def _no_region() -> ModelError:
    return ModelError(
        "missing_credentials",
        "Bedrock needs a region. Set AWS_REGION to one such as us-east-1, "
        "or give base_url='https://bedrock-runtime.us-east-1.amazonaws.com'.",
    )


class _Bedrock(CloudAdapter):
    _provider = "bedrock"
    _price_provider = "aws"
    _key_variable = "AWS_BEARER_TOKEN_BEDROCK"
    _url_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    _credentials: Any = None

    def _url_from_environment(self) -> str | None:
        region = _region()
        regional = region and f"https://bedrock-runtime.{region}.amazonaws.com"
        return from_environment(self._url_variable) or regional

    async def _prepare(self, request: ModelRequest) -> PreparedCall:
        if not self.endpoint:
            raise _no_region()
        return await super()._prepare(request)

    def _key_from_environment(self) -> str:
        if key := from_environment(self._key_variable):
            return key
        in_url = _REGION_IN_URL.search(self.endpoint)
        region = in_url[1] if in_url else _region()
        if region is None:
            raise _no_region()
        remedy = f"Sign in to AWS, or set {self._key_variable} to a Bedrock API key"
        return signed_in(lambda: self._short_term_key(region), "AWS", "bedrock", remedy)

    def _short_term_key(self, region: str) -> str:
        """Sign a key with the AWS credentials, which renew themselves. Signing needs no request."""
        from aws_bedrock_token_generator import BedrockTokenGenerator
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        self._credentials = self._credentials or Session().get_credentials()
        if self._credentials is None:
            raise NoCredentialsError
        current = self._credentials.get_frozen_credentials()
        return str(BedrockTokenGenerator().get_token(current, region))


class _Claude(_Bedrock, AnthropicModel):
    _path = "/anthropic"


class _Gpt(_Bedrock, OpenAIModel):
    _path = "/openai/v1"


class _Other(_Bedrock, OpenAICompatibleModel):
    _path = "/openai/v1"


class BedrockModel(CloudModel):
    """A client for a model on Amazon Bedrock.

    The name `bedrock/<model>` gives one with the defaults. A key or URL that is not given is read
    from the environment at each call.

    Args:
        model: Bedrock's ID of the model. It decides whether Anthropic's API or one of OpenAI's is
            used.
        api_key: A Bedrock API key, or a function that returns one. The default is
            `AWS_BEARER_TOKEN_BEDROCK`, or else a short-term key made from your AWS credentials.
        base_url: The default is `AWS_ENDPOINT_URL_BEDROCK_RUNTIME`, or else the runtime endpoint of
            `AWS_REGION`.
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
        r"gpt-\d": _Gpt,
        "": _Other,
    }
