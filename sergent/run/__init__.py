"""Configures a Run, and takes it from a request through its model calls to a commit.

The modules, in reading order:

- `configured`: the two kinds of configured Run, and what they prepare in advance.
- `invoke`: `invoke_run`, `run_blocking` and `commit_patch`. `handle` and `pending_result` are what
  the first returns.
- `stages`: the whole course of one Run. Start here to see what happens when.
- `prompt` and `examples`: the messages and the schema that the model is sent.
- `rounds` and `round_call`: the loop of a Run of several rounds.
- `lookup_rounds` and `lookup_view`: the lookups that `flows.with_lookups` puts before a Run.
"""
