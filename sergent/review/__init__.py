"""Changes that wait for a person, in the Scene's store, where any process can answer them."""

from sergent.review.proposal import Proposal
from sergent.review.proposals import Proposals

__all__ = ["Proposal", "Proposals"]
