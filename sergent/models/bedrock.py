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
        """It is signed here, with no request, by AWS credentials that renew themselves."""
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
    """`bedrock/<model>`, in `AWS_REGION`, with `AWS_BEARER_TOKEN_BEDROCK` or AWS credentials."""

    _adapters: ClassVar[Mapping[str, type[CloudAdapter]]] = {
        "claude": _Claude,
        r"gpt-\d": _Gpt,
        "": _Other,
    }
