"""The wheel holds all that the source does, and works away from the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.needs import ROOT, missing

pytestmark = pytest.mark.slow

PACKAGES = [ROOT / "sergent", ROOT / "sergent_observability", ROOT / "harness/sergent_harness"]

PROGRAM = """
import sys

import sergent as sg
import sergent_harness
import sergent_observability
from sergent.testing import ScriptedModel

for package in sg, sergent_harness, sergent_observability:
    assert package.__file__.startswith(sys.prefix), package.__file__

class Add(sg.Operation[dict]):
    amount: int

    def apply(self, scene, context):
        scene["total"] += self.amount

model = ScriptedModel(sg.Decision(proceed=True), [Add(amount=2)])
run = sg.configure_plan_capable_run(dict, model=model, operations=[Add])
print(sg.run_blocking(run, {"total": 1}, "Add two").unwrap())
"""


def output_of(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if not find_spec("hatchling"):
        missing("building the wheel needs hatchling")
    folder = tmp_path_factory.mktemp("dist")
    output_of(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def scripts(wheel, tmp_path_factory):
    """The `bin` of a new environment that has the wheel, and borrows this one's dependencies."""
    if not find_spec("pip"):
        missing("installing the wheel needs pip")
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    output_of(*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel, cwd=home)
    # A folder named in a .pth file has its own .pth files ignored, so the checkout stays unseen.
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return home / "bin"


def test_it_holds_every_file_of_the_three_packages_and_no_other(wheel):
    source = {
        file.relative_to(package.parent).as_posix()
        for package in PACKAGES
        for file in package.rglob("[!.]*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == source
    assert packed >= {
        *(f"{package.name}/py.typed" for package in PACKAGES),
        "sergent_harness/report/page.css",
        "sergent_harness/demo/web/page/index.html",
    }


def test_the_installed_command_lists_its_commands(scripts, tmp_path):
    shown = output_of(scripts / "sergent", "--help", cwd=tmp_path)
    assert all(command in shown for command in ["demo", "replay", "report", "worker"])


def test_a_run_commits_from_another_directory(scripts, tmp_path):
    assert output_of(scripts / "python", "-c", PROGRAM, cwd=tmp_path) == "{'total': 3}\n"
