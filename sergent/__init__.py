"""Let a model change an application's state safely: typed Operations, all or nothing.

Your state is the Scene. You write an `Operation` for each kind of change that a model may propose.
Sergent tries the proposed Operations on a private copy of the Scene, validates the outcome, and
commits all of them or none.

- To have Sergent call the model, use `configure_plan_capable_run`, and then `invoke_run` or
  `run_blocking`.
- To make the calls from your own agent or code, use `configure_toolkit`, and then `begin`.
- To share a Scene between Runs and people, hold it in a `SharedSceneAuthority`.
"""

import importlib
from typing import TYPE_CHECKING

from sergent.authority.patch import Patch, Preview
from sergent.authority.snapshot import Snapshot
from sergent.errors import (
    Conflict,
    Failure,
    HistoryExpired,
    InvalidPatch,
    InvalidScene,
    Reject,
    RunFailed,
)
from sergent.ids import run_id_from
from sergent.models.client import ModelClient
from sergent.models.request import Image, Message, ModelSettings
from sergent.models.usage import Usage
from sergent.proposals.context import Context, Effect
from sergent.proposals.intent import (
    Decision,
    IntentSource,
    model_intent_source,
    pass_through_intent_source,
)
from sergent.proposals.key_of import KeyOf
from sergent.proposals.limits import Limits
from sergent.proposals.lookup import Citation, Found, OutsideLookup, SceneLookup
from sergent.proposals.operation import Operation
from sergent.proposals.unset import UNSET, Unset
from sergent.run.configured import (
    IntentOnlyRun,
    PlanCapableRun,
    configure_intent_only_run,
    configure_plan_capable_run,
)
from sergent.scene.changes import Changes, Transition
from sergent.scene.markers import Generated, Index, Text
from sergent.scene.paths import ABSENT
from sergent.scene.query import Contains, Range
from sergent.scene.steps import Change
from sergent.scene.table import Table
from sergent.transaction.targeting import Targeting
from sergent.transaction.tool import Tool
from sergent.transaction.toolkit import Toolkit, configure_toolkit
from sergent_observability import Observer, Progress, RunError, RunRecord

if TYPE_CHECKING:
    from sergent.authority.committer import PendingCommit
    from sergent.authority.edits import Edit
    from sergent.authority.history import Commit
    from sergent.authority.shared import SharedSceneAuthority
    from sergent.lifecycle.model_call import Delta
    from sergent.lifecycle.result import RunResult
    from sergent.run.handle import RunHandle
    from sergent.run.invoke import commit_patch, invoke_run, run_blocking
    from sergent.transaction.begin import begin
    from sergent.transaction.one_plan import apply_blocking
    from sergent.transaction.step import Step
    from sergent.transaction.transaction import Transaction

__all__ = [
    "ABSENT",
    "UNSET",
    "Change",
    "Changes",
    "Citation",
    "Commit",
    "Conflict",
    "Contains",
    "Context",
    "Decision",
    "Delta",
    "Edit",
    "Effect",
    "Failure",
    "Found",
    "Generated",
    "HistoryExpired",
    "Image",
    "Index",
    "IntentOnlyRun",
    "IntentSource",
    "InvalidPatch",
    "InvalidScene",
    "KeyOf",
    "Limits",
    "Message",
    "ModelClient",
    "ModelSettings",
    "Observer",
    "Operation",
    "OutsideLookup",
    "Patch",
    "PendingCommit",
    "PlanCapableRun",
    "Preview",
    "Progress",
    "Range",
    "Reject",
    "RunError",
    "RunFailed",
    "RunHandle",
    "RunRecord",
    "RunResult",
    "SceneLookup",
    "SharedSceneAuthority",
    "Snapshot",
    "Step",
    "Table",
    "Targeting",
    "Text",
    "Tool",
    "Toolkit",
    "Transaction",
    "Transition",
    "Unset",
    "Usage",
    "apply_blocking",
    "begin",
    "commit_patch",
    "configure_intent_only_run",
    "configure_plan_capable_run",
    "configure_toolkit",
    "invoke_run",
    "model_intent_source",
    "pass_through_intent_source",
    "run_blocking",
    "run_id_from",
]

# These names are imported on first use, because most of them bring in asyncio, which code that only
# defines Scenes, Operations and Runs does not need.
_LOADED_ON_USE = {
    "Commit": "authority.history",
    "Delta": "lifecycle.model_call",
    "Edit": "authority.edits",
    "PendingCommit": "authority.committer",
    "RunHandle": "run.handle",
    "RunResult": "lifecycle.result",
    "SharedSceneAuthority": "authority.shared",
    "Step": "transaction.step",
    "Transaction": "transaction.transaction",
    "apply_blocking": "transaction.one_plan",
    "begin": "transaction.begin",
    "commit_patch": "run.invoke",
    "invoke_run": "run.invoke",
    "run_blocking": "run.invoke",
}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'sergent' has no attribute {name!r}")
        value = globals()[name] = getattr(
            importlib.import_module(f"sergent.{_LOADED_ON_USE[name]}"), name
        )
        return value

    def __dir__() -> list[str]:
        return __all__
