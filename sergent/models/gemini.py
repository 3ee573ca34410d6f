"""Gemini, through the Chat Completions endpoint of Google's Gemini API."""

from sergent.models.chat_completions import OpenAICompatibleModel
from sergent.models.endpoints import from_environment


class GeminiModel(OpenAICompatibleModel):
    """`gemini/<model>`. It reads `GEMINI_API_KEY`, or else `GOOGLE_API_KEY`, by default."""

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
