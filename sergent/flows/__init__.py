"""Several Runs as one piece of work. Async functions compose them; this adds what those lack."""

from sergent.flows.candidates import Candidate, best_of
from sergent.flows.compose import parallel, sequence
from sergent.flows.lookups import Found, OutsideLookup, SceneLookup, lookup_reply, with_lookups
from sergent.flows.result import Citation, FlowResult
from sergent.flows.retrying import retry
from sergent.flows.rounds import invoke
from sergent.flows.scope import Flow, flow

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
