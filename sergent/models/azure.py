"""OpenAI's models on Azure, through its v1 Responses API."""

from sergent.models.clouds import CloudAdapter
from sergent.models.openai_responses import OpenAIModel


class AzureOpenAIModel(CloudAdapter, OpenAIModel):
    """`azure/<deployment>`. It reads `AZURE_OPENAI_API_KEY` and `AZURE_OPENAI_ENDPOINT` by default.

    For Microsoft Entra ID, give a function that returns a token as `api_key`.
    """

    _provider = _price_provider = "azure"
    _key_variable = "AZURE_OPENAI_API_KEY"
    _url_variable = "AZURE_OPENAI_ENDPOINT"
    _path = "/openai/v1"
    _takes_bounds = False
