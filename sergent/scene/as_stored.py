"""A value in a database that is not of its column's own type, such as '' for an integer."""


class AsStored:
    """Wraps such a value, so that validation passes over it.

    Only a reflected row holds one, since the user cannot correct a class that Sergent has made. It
    is shown as its value. An edit can replace it, and only an undo writes one back.
    """

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"AsStored({self.value!r})"

    def __eq__(self, other: object) -> bool:
        return type(other) is AsStored and repr(self) == repr(other)  # so that NaN equals NaN

    def __hash__(self) -> int:
        return hash(repr(self))
