"""The wheel holds all that the source does, and works away from the checkout."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import httpx2
import pytest
from packaging.requirements import Requirement

from tests.models.loopback import serving
from tests.models.wires import CHAT
from tests.needs import ROOT, missing

pytestmark = pytest.mark.slow

PACKAGES = [ROOT / "sergent", ROOT / "sergent_observability", ROOT / "harness/sergent_harness"]

PROGRAM = """
import sys
from importlib.util import find_spec

import sergent as sg
import sergent_harness
import sergent_observability
from sergent.testing import ScriptedModel

for package in sg, sergent_harness, sergent_observability:
    assert package.__file__.startswith(sys.prefix), package.__file__
assert not find_spec("sqlalchemy"), "only an extra needs it"

class Add(sg.Operation[dict]):
    amount: int

    def apply(self, scene, context):
        scene["total"] += self.amount

model = ScriptedModel(sg.Decision(proceed=True), [Add(amount=2)])
run = sg.configure_plan_capable_run(dict, model=model, operations=[Add])
print(sg.run_blocking(run, {"total": 1}, "Add two").unwrap())
"""


def without_the_checkout():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def output_of(*command, cwd):
    environment = without_the_checkout()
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


def required_by(distribution, extras, found):
    """Adds to `found` each installed distribution that this one needs, directly or not."""
    for requirement in map(Requirement, distribution.requires or ()):
        marker = requirement.marker
        if marker and not any(marker.evaluate({"extra": extra}) for extra in ["", *extras]):
            continue
        key = requirement.name, frozenset(requirement.extras)
        if key not in found:
            is_own = requirement.name == "sergent"
            found[key] = distribution if is_own else metadata.distribution(requirement.name)
            required_by(found[key], requirement.extras, found)
    return found


def installed(wheel, home, *extras):
    """The `bin` of a new environment that has the wheel and only what the wheel asks for.

    The dependencies are linked from this environment, so that nothing is downloaded.
    """
    if not find_spec("pip"):
        missing("installing the wheel needs pip")
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    output_of(*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel, cwd=home)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    [sergent] = metadata.distributions(path=[str(site_packages)])
    for dependency in required_by(sergent, extras, {}).values():
        for name in {file.parts[0] for file in dependency.files} - {"..", "__pycache__"}:
            if not (site_packages / name).exists():
                (site_packages / name).symlink_to(dependency.locate_file(name))
    return home / "bin"


@pytest.fixture(scope="module")
def scripts(wheel, tmp_path_factory):
    return installed(wheel, tmp_path_factory.mktemp("environment"))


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


def test_the_demo_runs_to_its_end_from_another_directory(scripts, tmp_path, monkeypatch):
    plan = {"operations": [{"call": "add_card", "title": "Ship the wheel", "column": "todo"}]}
    with serving(CHAT) as server:
        server.script(CHAT.reply(json.dumps(plan)))
        monkeypatch.setenv("SERGENT_BASE_URL", server.url)
        monkeypatch.delenv("SERGENT_API_KEY", raising=False)
        command = scripts / "sergent", "demo", "--model", "openai-compatible/any"
        shown = output_of(*command, cwd=tmp_path)
    assert "add_card(title='Ship the wheel', column='todo')" in shown
    assert "Committed as revision 1" in shown
    assert "4. Undo revision 3" in shown


def test_with_the_web_extra_the_demo_serves_its_page(wheel, tmp_path):
    scripts = installed(wheel, tmp_path / "environment", "web")
    command = [scripts / "sergent", "demo", "--web", "--model", "ollama/never-asked", "--port", "0"]
    options = {"cwd": tmp_path, "env": without_the_checkout(), "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **options) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
            with httpx2.Client(base_url=address, trust_env=False, timeout=30) as client:
                assert "<title>Sergent" in client.get("").text
                assert "Order pizza" in client.get("api/scene").text
        finally:
            server.kill()
