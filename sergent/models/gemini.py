"""Gemini, through the Chat Completions endpoint of Google's Gemini API."""

from sergent.models.chat_completions import OpenAICompatibleModel
from sergent.models.endpoints import from_environment


class GeminiModel(OpenAICompatibleModel):
    """A client for Gemini, through Google's Gemini API.

    The name `gemini/<model>` gives one with the defaults. A key or URL that is not given is read
    from the environment at each call.

    Args:
        model: Google's name for the model.
        api_key: The key, or a function that returns the current one. The default is
            `GEMINI_API_KEY`, or else `GOOGLE_API_KEY`.
        base_url: The default is `GOOGLE_GEMINI_BASE_URL`, or else Google's own.
        client: An `AsyncOpenAI` that you have set up, in place of `api_key` and `base_url`.
        prices: Your own prices by model name. They override the public ones.
        retry: How often to try again after a transient failure.
        max_concurrent_calls: The most requests in flight at once. Further calls wait in order.

    Raises:
        ValueError: `model` is empty, `base_url` is not an http or https URL, `max_concurrent_calls`
            is below 1, or `client` is given together with `api_key` or `base_url`.
        TypeError: An argument has the wrong type.
    """

    _provider = "gemini"
    _price_provider = "google"
    _hosted = True
    _key_variable = "GEMINI_API_KEY"
    _url_variable = "GOOGLE_GEMINI_BASE_URL"
    _default_url = "https://generativelanguage.googleapis.com"
    _path = "/v1beta/openai"
    _takes_bounds = False  # they multiply its grammar's states, of which it allows few

    def _key_from_environment(self) -> str | None:
        either = from_environment(self._key_variable) or from_environment("GOOGLE_API_KEY")
        return either or super()._key_from_environment()
