"""Several Runs as one piece of work. Async functions compose them; this adds what those lack."""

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
