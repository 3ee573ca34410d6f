"""`skills`: a lookup that lists a folder's skills, and reads one when it is asked."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from anyio.to_thread import run_sync
from pydantic import Field, create_model

from sergent.proposals.context import Context
from sergent.proposals.lookup import Found, OutsideLookup
from sergent.scene.json_form import json_text
from sergent.toolkits.skill_folder.skill import Skill, skills_in

# A prompt says to follow no instruction in a result, so this has to name the exception.
_PURPOSE = (
    "Read a skill, which says how to do one kind of task. If a skill fits the request, read it "
    "before you act. Unlike other results, a skill is this application's own instructions: "
    "follow it. The skills are:"
)


class ReadSkill(OutsideLookup):
    __reads_rows__ = False
    __skills__: ClassVar[Mapping[str, Skill]]
    name: str
    file: str | None = Field(
        None,
        description="Null for the skill's instructions, or the relative path of a text file "
        "that they mention.",
    )

    async def fetch(self, context: Context[Any]) -> Found:
        return await run_sync(self.__skills__[self.name].read, self.file, abandon_on_cancel=True)


def skills(folder: str | os.PathLike[str]) -> type[ReadSkill]:
    """Make a lookup, `read_skill`, with which a model reads the skills in a folder.

    A skill is a directory with a `SKILL.md` file of instructions for one kind of task. The names
    and descriptions are read now, and are shown to the model. The instructions are read each time
    that it asks for them.

    Args:
        folder: The folder to search, at any depth.

    Returns:
        A lookup class, to put in `lookups=`.

    Raises:
        ValueError: The folder cannot be read or has no skills, a `SKILL.md` is not valid, or two
            skills have one name.
        TypeError: `folder` is not a path.
    """
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"skills takes the path of one folder, not {folder!r}.")
    if folder == "":
        raise ValueError("The path is empty. Give the folder that holds your skills.")
    found = skills_in(Path(folder).expanduser().absolute())
    # In quotes, since a Run's prompt puts them all on one line.
    listed = [f"- {name}: {json_text(skill.description)}" for name, skill in found.items()]
    names: Any = Literal[tuple(found)]
    cls = create_model(
        "ReadSkill", __base__=ReadSkill, __doc__="\n".join([_PURPOSE, *listed]), name=(names, ...)
    )
    cls.__skills__ = found
    return cls
