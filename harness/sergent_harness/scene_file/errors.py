"""The refusal that the parts of this package raise, and `SceneFile` reports."""


class Unwritable(Exception):
    """The file cannot hold the change. The message gives the cause and the remedy."""
