"""Who may do what: grants, consent, approvals and an audit trail, enforced in the commit turn."""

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
