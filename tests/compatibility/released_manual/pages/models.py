import sergent as sg
from sergent.models import AnthropicModel, OpenAICompatibleModel, RetryPolicy

claude = AnthropicModel("claude-sonnet-5-5", api_key="sk-ant-...", retry=RetryPolicy(attempts=5))
llama = OpenAICompatibleModel("qwen3", base_url="http://localhost:8080/v1", max_concurrent_calls=2)

settings = sg.ModelSettings(
    max_output_tokens=8000, thinking_effort="low", extra={"temperature": 0.2}
)

from sergent.models import Price

prices = {"claude-sonnet-5-6": Price(input=3, output=15, cache_read="0.30", cache_write="3.75")}
newer = AnthropicModel("claude-sonnet-5-6", prices=prices)

from pydantic import BaseModel
from sergent.models import CachingModel
from sergent.testing import ScriptedModel


class Counter(BaseModel):
    total: int = 0


class Add(sg.Operation[Counter]):
    """Add to the total."""

    amount: int

    def apply(self, scene: Counter, context: sg.Context) -> None:
        scene.total += self.amount


cached = CachingModel(ScriptedModel([Add(amount=2)]), folder="replies")
run = sg.configure_plan_capable_run(
    Counter, model=cached, operations=[Add], intent=sg.pass_through_intent_source()
)
sg.run_blocking(run, Counter(), "Add two")
again = sg.run_blocking(run, Counter(), "Add two")
assert (again.scene.total, again.usage.cached_calls, again.usage.cost) == (2, 1, 0)

from sergent.models import Account, Router

router = Router(
    accounts={
        "work": Account(provider="anthropic", api_key_variable="WORK_ANTHROPIC_KEY"),
        "office": Account(provider="openai-compatible", base_url="http://localhost:8080/v1"),
    }
)
router.assign("office/qwen3")
router.assign("work/claude-sonnet-5-5", purpose="plan", tier="complex")

run = run.evolve(model=router.route(purpose="plan", tier="complex"))
assert router.resolve(purpose="plan", tier="complex").model == "anthropic/claude-sonnet-5-5"
assert router.resolve(purpose="plan", tier="quick").account == "office"

from sergent.models import CallListener, ModelReply, ModelRequest


class AlwaysOne:
    name = "example/always-one"

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        text = '{"operations": [{"call": "add", "amount": 1}]}'
        listener.delta(text)
        return ModelReply(text=text)


assert sg.run_blocking(run.evolve(model=AlwaysOne()), Counter(), "Add one").unwrap().total == 1
