"""Sergent's own log of commits, with snapshots and the outbox."""
