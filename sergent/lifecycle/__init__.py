"""What Runs and Transactions share: progress, cancelling, the commit, the result and the record.

The modules, in reading order:

- `facts`: the one object into which a Run writes all that happens.
- `lifecycle`: runs the stages, tells observers, and handles cancelling and the timeout.
- `model_call`: one call to a model, with its attempts and its streamed text.
- `committing`: approval, and handing the Patch to the authority.
- `repeats`: what to do when a Run ID has committed before.
- `result` and `record`: the `RunResult` and the Run Record, both read from the facts.
  `record_text` and `record_model_call` write parts of the record, and `internal_error` a fault.
- `pacing`: sharing the event loop when thousands of Runs are ready at once.
- `blocking`: the event loop behind `run_blocking` and `apply_blocking`.
"""
