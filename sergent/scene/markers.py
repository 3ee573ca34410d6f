"""What a Scene's annotations can say to Sergent, beside their types."""

from __future__ import annotations

from typing import Annotated

import attrs


@attrs.frozen
class Index:
    """In `Annotated[Table[K, V], Index("field")]`, it makes `find` by that field cost its matches.

    It serves equality in memory. A database uses its own indexes.
    """

    field: str = attrs.field(validator=attrs.validators.instance_of(str))


class Generated:
    """In `Annotated[T | None, Generated]`, it marks a field that is the database's own to fill.

    The field is `None` in a new row until the commit, and is never written.
    """


class Merges:
    """The marker of a `Text`."""


Text = Annotated[str, Merges]
"""A `str` whose unit of conflict is the region: changes to different places in it are merged."""


def is_generated(marker: object) -> bool:
    return marker is Generated or type(marker) is Generated
