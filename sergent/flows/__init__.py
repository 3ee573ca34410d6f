"""Several Runs as one piece of work: retry, best of N, in parallel or in sequence.

These are plain async functions. `flow()` gathers the Runs that start inside a block, so that their
usage can be summed and they can be cancelled together.

Modules:

- `single_run`, `retrying`, `candidates`, `compose`: `invoke`, `retry`, `best_of`, and `parallel`
  and `sequence`.
- `scope`, `result`: `flow()` and `FlowResult`.
- `recap`: the messages that tell a model what came of an earlier Run.
- `lookups`: `with_lookups`, for a Run of one plan.
"""

from sergent.flows.candidates import Candidate, best_of
from sergent.flows.compose import parallel, sequence
from sergent.flows.lookups import lookup_reply, with_lookups
from sergent.flows.result import FlowResult
from sergent.flows.retrying import retry
from sergent.flows.scope import Flow, flow
from sergent.flows.single_run import invoke
from sergent.proposals.lookup import Citation, Found, OutsideLookup, SceneLookup

__all__ = [
    "Candidate",
    "Citation",
    "Flow",
    "FlowResult",
    "Found",
    "OutsideLookup",
    "SceneLookup",
    "best_of",
    "flow",
    "invoke",
    "lookup_reply",
    "parallel",
    "retry",
    "sequence",
    "with_lookups",
]
