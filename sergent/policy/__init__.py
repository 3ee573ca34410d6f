"""Who may do what: grants, consent, approvals and an audit trail.

A `Policy` holds the rules. Code reads and writes through an `Actor`, which is one principal under
that policy. The rules are enforced by a guard that runs under the commit lock, so they bind every
kind of write.

Modules:

- `policy`, `actor`, `grants`, `audit`: the public classes.
- `guard`: the decision on each commit.
- `stores`, `sql_records`: where grants and the audit trail are kept.
- `caller`, `unrestricted`: what stands in for an `Actor` where there is no policy.
- `narrowing`: copies of a Run that offer only some of its Operations.
"""

from sergent.policy.actor import Actor
from sergent.policy.audit import AuditEntry
from sergent.policy.grants import Forbidden, Grant, Principal
from sergent.policy.policy import Policy
from sergent.policy.stores import MemoryPolicyStore, SqlPolicyStore

__all__ = [
    "Actor",
    "AuditEntry",
    "Forbidden",
    "Grant",
    "MemoryPolicyStore",
    "Policy",
    "Principal",
    "SqlPolicyStore",
]
