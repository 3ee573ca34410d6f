"""Proposals: changes that wait in the Scene's store until a person approves or declines them.

`proposals` and `proposal` hold the public classes. `diff` writes changes as text for a person, with
`documents` for long texts and `values` for single values.
"""

from sergent.review.proposal import Proposal
from sergent.review.proposals import Proposals

__all__ = ["Proposal", "Proposals"]
