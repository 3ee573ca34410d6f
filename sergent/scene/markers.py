"""The markers that a Scene's annotations may carry: `Index`, `Generated` and `Text`."""

from __future__ import annotations

from typing import Annotated

import attrs


@attrs.frozen
class Index:
    """Declares an index on a `Table`, as in `Annotated[Table[str, Card], Index("owner")]`.

    `find` and `count` can then match that field by equality without looking at every row. It
    applies to a Scene in memory, since a database uses its own indexes.

    Attributes:
        field: The name of the row's field to index.
    """

    field: str = attrs.field(validator=attrs.validators.instance_of(str))


class Generated:
    """Marks a field that the database fills in, as in `Annotated[int | None, Generated]`.

    In a new row the field is `None` until the commit. Sergent never writes it.
    """


class Merges:
    """The `Annotated` marker that makes a `str` a `Text`."""


Text = Annotated[str, Merges]
"""A `str` in which two writers' changes to different words are merged, and do not conflict."""


def is_generated(marker: object) -> bool:
    return marker is Generated or type(marker) is Generated
