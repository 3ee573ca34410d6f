"""Finding the user's object from its name on the command line."""

import functools
import importlib
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from sergent_harness.errors import InputError


def load_object(name: str) -> Any:
    """What `package.module:NAME` or `path/to/file.py:NAME` names, from the working directory."""
    module_name, _, attribute = name.rpartition(":")
    if not (module_name and attribute):
        raise InputError(f"Name it as MODULE:NAME, such as app.board:run, not {name!r}.")
    folders = [os.getcwd()]
    if module_name.endswith(".py"):
        file = Path(module_name)
        if not file.is_file():
            raise InputError(f"There is no file {file}.")
        module_name = file.stem
        folders.append(str(file.resolve().parent))
    for folder in folders:
        if folder not in sys.path:
            sys.path.insert(0, folder)
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InputError(_import_failure(module_name, error)) from error
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        names = ", ".join(each for each in vars(module) if not each.startswith("_"))
        raise InputError(f"{module_name} has no {attribute!r}. It has: {names}.") from None


def _import_failure(module: str, error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
        return f"There is no module {module}. Run this from the folder that holds it."
    frames = traceback.extract_tb(error.__traceback__)
    # The innermost statement of a module is the user's line, where the last frame is a library's.
    last = next((frame for frame in reversed(frames) if frame.name == "<module>"), frames[-1])
    place = "" if isinstance(error, SyntaxError) else f" at {last.filename}, line {last.lineno}"
    return f"Importing {module} raised {type(error).__name__}{place}: {error}"
