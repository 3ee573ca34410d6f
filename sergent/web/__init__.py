"""A Scene and its Runs over HTTP, server-sent events and AG-UI. It needs the `web` extra."""

try:
    from sergent.web.access import open_access
    from sergent.web.app import SceneApp
except ModuleNotFoundError as error:
    error.add_note("Install Sergent with its `web` extra: sergent[web].")
    raise
from sergent.web.limits import WebLimits

__all__ = ["SceneApp", "WebLimits", "open_access"]
