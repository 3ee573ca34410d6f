"""OpenAI's models on Azure, through its v1 Responses API."""

from sergent.models.clouds import CloudAdapter
from sergent.models.openai_responses import OpenAIModel


class AzureOpenAIModel(CloudAdapter, OpenAIModel):
    """A client for OpenAI's models on Azure.

    The name `azure/<deployment>` gives one with the defaults. A key or URL that is not given is
    read from the environment at each call.

    Args:
        model: The name of your deployment.
        api_key: The key or, for Microsoft Entra ID, a function that returns a token. The default is
            `AZURE_OPENAI_API_KEY`.
        base_url: Your resource's endpoint. The default is `AZURE_OPENAI_ENDPOINT`.
        client: An `AsyncOpenAI` that you have set up, in place of `api_key` and `base_url`.
        prices: Your own prices by model name. They override the public ones.
        retry: How often to try again after a transient failure.
        max_concurrent_calls: The most requests in flight at once. Further calls wait in order.

    Raises:
        ValueError: `model` is empty, `base_url` is not an http or https URL, `max_concurrent_calls`
            is below 1, or `client` is given together with `api_key` or `base_url`.
        TypeError: An argument has the wrong type.
    """

    _provider = _price_provider = "azure"
    _key_variable = "AZURE_OPENAI_API_KEY"
    _url_variable = "AZURE_OPENAI_ENDPOINT"
    _path = "/openai/v1"
    _takes_bounds = False
