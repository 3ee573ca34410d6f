"""Toolkits, and plans that are built one call at a time, whoever makes the calls.

The modules, in reading order:

- `toolkit`: the Operations, lookups and rules. Every plan-capable Run has a Toolkit too.
- `opening`: the start that Runs and Transactions share, from arguments to a base.
- `one_plan`: the dry run of a whole plan at once.
- `begin` and `transaction`: the public Transaction.
- `call_decoding`: turns a caller's name and arguments into a `Call`.
- `plan_builder`: the calls so far and the Scene that they leave. Runs of several rounds use it too.
- `step`, `tool`, `targeting` and `view`: one small concept each.
- `overrides`: what the web app, a policy or a worker can change about a Run.
"""
