"""Each page's Python blocks run, top to bottom, as one script."""

import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.needs import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("spec/*.md")])


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", [p for p in PAGES[1:] if blocks(p)], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page)), encoding="utf-8")
    ended = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr


def test_the_readme_shows_the_hello_example_as_it_is():
    assert blocks(ROOT / "README.md")[0] == (ROOT / "examples/hello.py").read_text()


def test_the_readmes_command_serves_the_board(tmp_path):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    steps = re.search(r"^pip install '\.\[local,web\]'\n(sergent .*--web)", readme, re.MULTILINE)
    assert steps
    program, *arguments = steps[1].split()
    no_download = ["--model", "ollama/never-asked"]
    command = [Path(sys.executable).with_name(program), *arguments, *no_download, "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
            with httpx2.Client(base_url=address, trust_env=False, timeout=30) as client:
                assert "<title>Sergent" in client.get("").text
                assert "Order pizza" in client.get("api/scene").text
        finally:
            server.kill()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
