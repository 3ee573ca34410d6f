"""`ask`: one question and one answer, with no Scene."""

from functools import lru_cache
from typing import Any, cast

from pydantic import BaseModel, RootModel, create_model
from typing_extensions import TypeVar

from sergent.flows import invoke
from sergent.models.client import ModelClient
from sergent.models.request import DEFAULT_SETTINGS, ModelSettings
from sergent.proposals.intent import model_intent_source
from sergent.run.configured import configure_intent_only_run

T = TypeVar("T", default=str)


async def ask(
    model: str | ModelClient,
    request: str,
    *,
    returns: type[T] = str,  # type: ignore[assignment]
    instructions: str = "",
    settings: ModelSettings = DEFAULT_SETTINGS,
    **options: Any,
) -> T:
    """Ask a model one question, with no Scene and no conversation.

    Example:
        ```python
        primes = await ask("anthropic/claude-sonnet-5-5", "Three primes", returns=list[int])
        ```

    Args:
        model: A model's name, such as `"openai/..."`, or a client.
        request: The question.
        returns: The type of the answer: a pydantic model, or any type that an operand may have.
        instructions: Standing instructions for the model.
        settings: The settings of the model call.
        **options: The options of `sergent.flows.invoke`.

    Returns:
        The answer, validated as a `returns`.

    Raises:
        RunFailed: The model call failed, or its reply did not fit the type.
    """
    wanted: Any = returns
    proposal_type = _proposal_type(wanted)
    run = configure_intent_only_run(
        dict,
        model=model,
        intent=model_intent_source(proposal_type, settings=settings),
        instructions=instructions,
        view=lambda scene, context: "",
    )
    result = (await invoke(run, {}, request, **options)).result
    result.unwrap()
    intent: Any = result.intent
    return cast(T, intent if proposal_type is wanted else intent.answer)


@lru_cache(maxsize=256)
def _proposal_type(wanted: Any) -> type[BaseModel]:
    """A reply is a JSON object, so any other type travels as `{"answer": ...}`."""
    is_model = isinstance(wanted, type) and issubclass(wanted, BaseModel)
    if is_model and not issubclass(wanted, RootModel):
        return cast(type[BaseModel], wanted)
    return create_model("Answer", answer=(wanted, ...))
