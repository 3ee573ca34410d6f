"""One call to a pydantic-ai model: send it, follow the stream, and judge how it ended."""

import anyio.lowlevel
import pydantic_ai as ai
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.exceptions import ModelSchemaTooComplexError
from pydantic_ai.models import Model, StreamedResponse

from sergent.integrations._pydantic_ai_failures import check_ending, did_no_work, translated
from sergent.integrations._pydantic_ai_request import (
    keys_of,
    message_for,
    output_modes,
    parameters_for,
    settings_for,
)
from sergent.models.client import ModelError
from sergent.models.fallbacks import unfenced
from sergent.models.partial_reply import PartialReply
from sergent.models.request import ModelRequest


class Exchange:
    def __init__(self, model: Model, request: ModelRequest) -> None:
        self.model = model
        self.response: ai.ModelResponse | None = None
        """The latest attempt's, if it came to an end."""
        self._request = request
        self._mode, *self._fallback_modes = output_modes(model)

    async def attempt(self, reply: PartialReply) -> None:
        self.response = None
        try:
            self.response = await self._ask(reply)
        except ModelError:
            raise
        except Exception as error:  # a provider's SDK may raise anything
            reply.unbilled = did_no_work(error)
            if isinstance(error, ModelSchemaTooComplexError) and self._fallback_modes:
                self._mode, reply.amended = self._fallback_modes.pop(0), True
            raise translated(error, keys_of(self.model)) from None
        _note_usage(self.response, reply)
        reply.set_final_text(self._text_of(self.response))
        check_ending(self.response, reply)

    async def _ask(self, reply: PartialReply) -> ai.ModelResponse:
        messages = [message_for(message) for message in self._request.messages]
        settings = settings_for(self._request, self.model)
        parameters = parameters_for(self._request, self._mode)
        try:
            async with model_request_stream(
                self.model, messages, model_settings=settings, model_request_parameters=parameters
            ) as stream:
                await self._follow(stream, reply)
                return stream.get()
        except NotImplementedError:  # a model that cannot stream
            return await model_request(
                self.model, messages, model_settings=settings, model_request_parameters=parameters
            )

    async def _follow(self, stream: StreamedResponse, reply: PartialReply) -> None:
        reply_parts = set()
        async for event in stream:
            match event:
                case (
                    ai.PartStartEvent(part=ai.ThinkingPart(content=thought))
                    | ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=thought))
                ):
                    reply.add_reasoning(thought)
                case ai.PartStartEvent(part=part) if self._holds_reply(part):
                    reply_parts.add(event.index)
                    reply.add(_text_in(part))
                case ai.PartDeltaEvent(
                    delta=ai.TextPartDelta(content_delta=piece)
                    | ai.ToolCallPartDelta(args_delta=str(piece))
                ) if event.index in reply_parts:
                    reply.add(piece)
            await anyio.lowlevel.checkpoint_if_cancelled()  # buffered events never wait

    def _holds_reply(self, part: ai.ModelResponsePart) -> bool:
        if self._mode == "tool":
            return isinstance(part, ai.ToolCallPart)
        remark = (part.provider_details or {}).get("phase") == "commentary"
        return isinstance(part, ai.TextPart) and not remark

    def _text_of(self, response: ai.ModelResponse) -> str:
        """Get the reply's text.

        If the model called the output tool twice, the two texts are joined, which the decoder
        refuses. The first alone may be only half of the plan.
        """
        text = "".join(_text_in(part) for part in response.parts if self._holds_reply(part))
        if self._mode == "native":
            return text
        return unfenced(text or response.text or "")  # not every model can be made to call a tool


def _text_in(part: ai.ModelResponsePart) -> str:
    if isinstance(part, ai.ToolCallPart) and part.args:
        return part.args if isinstance(part.args, str) else part.args_as_json_str()
    return part.content if isinstance(part, ai.TextPart) else ""


def _note_usage(response: ai.ModelResponse, reply: PartialReply) -> None:
    reply.model, reply.request_id = response.model_name, response.provider_response_id
    usage = response.usage
    # Zero is pydantic-ai's "not reported", and a stream that broke off has only early counts.
    if usage.input_tokens and response.state == "complete":
        reply.set_tokens(
            input=usage.input_tokens,
            output=usage.output_tokens,
            cache_read=usage.cache_read_tokens or None,
            cache_write=usage.cache_write_tokens or None,
            reasoning=usage.output_reasoning_tokens or None,
        )
