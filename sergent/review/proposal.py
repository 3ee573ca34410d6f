"""`Proposal`: a change that waits for a person, and its stored form."""

import json
import time
from datetime import UTC, datetime
from typing import Any

import attrs

from sergent.authority.proposal_table import ProposalRow, Status
from sergent.errors import Failure
from sergent.policy.grants import Principal
from sergent.proposals.context import KEYS
from sergent.review.diff import patch_diff

FORMAT = "sergent.proposal.v1"


@attrs.frozen(kw_only=True)
class Proposal:
    """A Patch or an undo that waits for a person, as it was when it was read.

    Once a proposal has been answered, the store keeps its outcome and drops its content.

    Attributes:
        id: The Run ID that it commits under.
        status: `"waiting"`, `"committed"`, `"declined"` or `"expired"`.
        author: The principal who submitted it, if any.
        created_at: When it was submitted, in UTC.
        digest: Identifies its content. An answer applies only to the content that was read.
        revision: The revision that it made, if it was committed.
        request: What the change is for.
        diff: What it would change, as text for a person.
        patch: The Patch's text, for `load_patch`. It is `None` for an undo.
        undoes: For an undo, the revision that it would take back.
    """

    id: str
    status: Status
    author: Principal | None
    created_at: datetime
    digest: str
    revision: int | None
    request: str = ""
    diff: str = attrs.field(default="", repr=False)
    patch: str | None = attrs.field(default=None, repr=False)
    undoes: int | None = None


def author_key(author: Principal | None) -> str:
    """Return a principal as the tables of proposals and of web Runs store it."""
    return json.dumps([author.tenant, author.id]) if author else ""


def new_row(
    id: str, author: Principal | None, digest: str, seconds: float | None, **body: Any
) -> ProposalRow:
    """Build a row. `body` is either `patch`, or `undoes` with a `diff` and a `request`."""
    now = time.time()
    text = json.dumps({"format": FORMAT, **body})
    return ProposalRow(
        id, author_key(author), digest, now, None if seconds is None else now + seconds, text
    )


def drawn_keys(row: ProposalRow) -> dict[str, dict[str, int]]:
    """Return the keys that `new_key` gave to the proposal's Patch, by Table."""
    patch = json.loads(row.body or "{}").get("patch")
    return json.loads(patch)["metadata"].get(KEYS, {}) if patch else {}


def proposal_of(row: ProposalRow) -> Proposal:
    body = json.loads(row.body) if row.body else {"format": FORMAT}
    if (found := body.pop("format")) != FORMAT:
        raise Failure(
            f"The proposal {row.id} has the format {found!r}, and this release reads {FORMAT!r}. "
            "Upgrade Sergent.",
            kind="store_format",
        )
    if "patch" in body:
        document = json.loads(body["patch"])
        body |= {"request": document["request"], "diff": patch_diff(document)}
    tenant, author = json.loads(row.author or "[null, null]")
    return Proposal(
        id=row.id,
        status=row.status,
        author=author and Principal(author, tenant=tenant),
        created_at=datetime.fromtimestamp(row.created_at, UTC),
        digest=row.digest,
        revision=row.revision,
        **body,
    )
