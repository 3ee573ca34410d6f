"""The workload on sergent-py, pydantic-ai and LangGraph, each set up to be as fast as it can."""

import os
from types import SimpleNamespace
from typing import Annotated, Any, Literal, TypedDict

os.environ |= {"LANGSMITH_TRACING": "false", "PYDANTIC_AI_NO_BANNER": "1"}

import json

import immutables
import pydantic_ai
import sergent_py
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, Field
from pydantic_ai.models.function import FunctionModel

from benchmarks.workload import PROMPT, Card, Column, Contender, Script, make_cards


class Step(BaseModel, extra="forbid", frozen=True):
    id: str

    def new_card(self, old: Card | None) -> Card:
        """No peer copies a row on write, so each step makes a new card."""
        raise NotImplementedError


class Move(Step):
    """Move a card."""

    call: Literal["move"] = "move"
    column: Column

    def new_card(self, old: Any) -> Card:
        return old.model_copy(update={"column": self.column})


class Retitle(Step):
    """Retitle a card."""

    call: Literal["retitle"] = "retitle"
    title: str

    def new_card(self, old: Any) -> Card:
        return old.model_copy(update={"title": self.title})


class Add(Step):
    """Add a card."""

    call: Literal["add"] = "add"
    title: str
    estimate: int

    def new_card(self, old: Any) -> Card:
        return Card(id=self.id, title=self.title, estimate=self.estimate, tags=[])


class Plan(BaseModel, extra="forbid"):
    operations: list[Annotated[Move | Retitle | Add, Field(discriminator="call")]]


def pydantic_ai_in_place(count: int) -> Contender:
    """It writes straight to the live cards, so a failing step would leave half a plan."""
    script, cards = Script(), make_cards(count)

    async def answer(_messages: object, info: Any) -> pydantic_ai.ModelResponse:
        call = pydantic_ai.ToolCallPart(info.output_tools[0].name, script())
        return pydantic_ai.ModelResponse(parts=[call])

    agent = pydantic_ai.Agent(FunctionModel(answer), output_type=Plan)

    async def run_once() -> None:
        for step in (await agent.run(PROMPT)).output.operations:
            cards[step.id] = step.new_card(cards.get(step.id))

    return Contender(run_once, lambda: script.check(cards))


class GraphState(TypedDict):
    prompt: str
    cards: dict[str, dict[str, Any]]  # its checkpointer is quickest on plain data


def langgraph_checkpointed(count: int) -> Contender:
    script = Script()

    async def plan_and_apply(state: GraphState) -> dict[str, Any]:
        rows = state["cards"].copy()
        for step in Plan.model_validate_json(script()).operations:
            old = Card(**rows[step.id]) if step.id in rows else None
            rows[step.id] = step.new_card(old).model_dump()
        return {"cards": rows}

    nodes = StateGraph(GraphState).add_node(plan_and_apply).add_edge(START, "plan_and_apply")
    graph = nodes.compile(checkpointer=InMemorySaver())
    thread: Any = {"configurable": {"thread_id": "1"}}
    graph.update_state(thread, {"cards": {k: c.model_dump() for k, c in make_cards(count).items()}})

    def check() -> None:
        rows = graph.get_state(thread).values["cards"]
        script.check({key: Card(**rows[key]) for key in ("c1", "c2", "new")})

    return Contender(lambda: graph.ainvoke({"prompt": PROMPT}, thread, durability="exit"), check)


class Board(BaseModel):
    cards: Any


class ReferenceStep(sergent_py.Operation, frozen=True):
    def validate_for(self: Any, scene: Board, intent: object, target: object, /) -> None:
        if self.id not in scene.cards and self.call != "add":
            raise ValueError(f"There is no card {self.id}.")

    def apply(self: Any, scene: Board, target: object, /) -> Board:
        card = self.new_card(scene.cards.get(self.id))
        if isinstance(scene.cards, immutables.Map):
            return Board(cards=scene.cards.set(self.id, card))
        scene.cards[self.id] = card
        return scene


class Recipe(sergent_py.SergentRecipe[Board, Any, Any]):
    intent_proposal_type = sergent_py.IntentProposal_PassThrough
    no_target_error = sergent_py.RunError(kind="no_target", message="There is no Target.")
    operation_registry = sergent_py.OperationRegistry(
        [type(s.__name__, (s, ReferenceStep), {"__doc__": s.__doc__}) for s in (Move, Retitle, Add)]
    )

    def derive_intent(self, *_: object) -> object:
        return sergent_py.Intent_Continue()

    def build_plan_request(self, *arguments: Any) -> object:
        *_, name, schema = arguments
        return sergent_py.ModelRequest(
            messages=[sergent_py.ModelMessage(role="user", content=PROMPT)],
            model_name=name,
            model_settings=sergent_py.ModelSettings(),
            proposal_schema=schema,
        )


def reference(count: int, *, deep_clone: bool) -> Contender:
    """Without its deep clone it relies on an immutable map whose cards nobody mutates."""
    script, cards = Script(), make_cards(count)
    identity = sergent_py.SceneIdentity(scene_id=sergent_py.new_id("board"), revision=0)
    actions = SimpleNamespace(
        clone=sergent_py.pydantic_clone if deep_clone else lambda scene: scene,
        apply=sergent_py.apply_operations_in_order,
        identity=lambda scene: identity,
        select_target=lambda scene: sergent_py.whole_scene_target(scene, "board"),
        has_target=lambda *_: True,
        verify=lambda *_: sergent_py.VerificationReport(),
    )
    about = {
        "identity": sergent_py.ModelIdentity(provider="script", model="script"),
        "usage": sergent_py.CallUsage(latency_ms=0),
    }

    async def invoke(_request: object) -> tuple[object, object]:
        text = script()
        parsed = json.loads(text)
        return sergent_py.ModelResponse(raw_output=text, parsed_json=parsed, **about), parsed

    runtime = sergent_py.create_sergent(actions, Recipe(), client=SimpleNamespace(invoke=invoke))
    state = runtime.live_state(Board(cards=cards if deep_clone else immutables.Map(cards)))
    mind = sergent_py.MindBuf()
    return Contender(
        lambda: runtime.run(state, mind, model_name="script"),
        lambda: script.check(state.snapshot()[0].cards),
    )
