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
    """A Patch, or an undo, as it was when it was read. Once answered it keeps only its outcome."""

    id: str
    """The Run ID that it commits under."""
    status: Status
    """One of "waiting", "committed", "declined" and "expired"."""
    author: Principal | None
    created_at: datetime
    digest: str
    """An answer holds for just this content."""
    revision: int | None
    """What it was committed as."""
    request: str = ""
    diff: str = attrs.field(default="", repr=False)
    """What it would change, as text for a person."""
    patch: str | None = attrs.field(default=None, repr=False)
    """The text for `load_patch`, unless it is an undo."""
    undoes: int | None = None


def author_key(author: Principal | None) -> str:
    return json.dumps([author.tenant, author.id]) if author else ""


def new_row(
    id: str, author: Principal | None, digest: str, seconds: float | None, **body: Any
) -> ProposalRow:
    """`body` is a `patch`, or else `undoes`, its `diff` and a `request`."""
    now = time.time()
    text = json.dumps({"format": FORMAT, **body})
    return ProposalRow(
        id, author_key(author), digest, now, None if seconds is None else now + seconds, text
    )


def drawn_keys(row: ProposalRow) -> dict[str, dict[str, int]]:
    """What `new_key` gave its Patch, by Table."""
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
