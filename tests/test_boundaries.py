"""The linter of package boundaries notices each way to reach a private attribute."""

import subprocess
import sys

import pytest

from tests.needs import ROOT
from tools.boundaries import violations

OWNER = """
class Box:
    _lid: int = 0

    def _open(self) -> None: ...


def lid_of(box: Box) -> int:
    return box._lid
"""


def package(root, use):
    for name, text in {"low": OWNER, "high": f"from sergent.low import Box\n{use}\n"}.items():
        (root / "sergent" / name).mkdir(parents=True)
        (root / "sergent" / name / "__init__.py").write_text(text)
    (root / "sergent/__init__.py").touch()
    return root / "sergent"


@pytest.mark.parametrize(
    "use",
    ["Box()._lid", "Box()._lid = 1", "Box()._open()", "getattr(Box(), '_lid')", "Box(_lid=1)"],
)
def test_a_private_name_of_another_package_is_reported(use, tmp_path):
    [found] = violations([package(tmp_path, use)])
    assert "high/__init__.py:2: _" in found


def test_a_subclass_and_a_named_tuples_methods_are_allowed(tmp_path):
    use = "class Big(Box):\n    def f(self, row):\n        return row._replace(a=self._lid)"
    assert violations([package(tmp_path, use)]) == []


@pytest.mark.slow
def test_types_tell_apart_a_name_that_both_packages_use(tmp_path):
    use = "class Jar:\n    _lid = 1\n    def _open(self) -> None: ...\n"
    use += "Jar()._lid\nBox()._lid\nBox()._open()"
    assert violations([package(tmp_path, use)]) == []
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nplugins = {ROOT / 'tools/boundaries.py'}\n")
    command = [sys.executable, "-m", "mypy", "sergent"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    lines = [line.split(":")[1] for line in said.splitlines() if "is private to another" in line]
    assert lines == ["6", "7"]
