"""A Scene and its Runs over HTTP, server-sent events and AG-UI. It needs the `web` extra.

The modules, by job:

- Taking a request: `app` wires the parts together, `access` lets a request in, `request_parsing`
  and `echoed_state` read it, and `routes` and `agui` handle it.
- Answering: `responses`, `streams`, `refusals`, `error_messages` and `limits`.
- The Scene: `viewer` makes all that a principal is sent, with `visibility` and `excerpts`. `feed`
  follows commits, and `edits` makes a person's edits and undos.
- Runs, from a request's side: `runs` finds or starts one, `followed_run` waits on it, and `run_log`
  is what a client may read of it.
- Runs, in the process that carries them out: `executor` runs each as a task, `served_run` is its
  state, `run_proposal` is its stored proposal, and `results` words its end.
- Several processes on one store: `lease` gives a Run to one of them, `local_runs` keeps it in step
  with the store, and `takeover` and `provisional_turn` let another finish it.
"""

try:
    from sergent.web.access import open_access
    from sergent.web.app import SceneApp
except ModuleNotFoundError as error:
    error.add_note("Install Sergent with its `web` extra: sergent[web].")
    raise
from sergent.web.limits import WebLimits

__all__ = ["SceneApp", "WebLimits", "open_access"]
