"""Each page's Python blocks run, top to bottom, as one script, and the site holds every page.

A text block that comes straight after a block of code shows what the script prints.
"""

import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
import yaml

from tests.needs import ROOT
from tests.test_public_api import MODULES, PINNED

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PRINTED = re.compile(r"^```\n\n```text\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("spec/*.md")])


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES[1:] if blocks(p)], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page)), encoding="utf-8")
    ended = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    for shown in PRINTED.findall(page.read_text(encoding="utf-8")):
        assert shown in ended.stdout


def test_the_readme_shows_the_hello_example_as_it_is():
    assert blocks(ROOT / "README.md")[0] == (ROOT / "examples/hello.py").read_text()


@pytest.mark.slow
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


def pages_in(nav):
    if isinstance(nav, str):
        return [nav]
    entries = nav.values() if isinstance(nav, dict) else nav
    return [page for entry in entries for page in pages_in(entry)]


def test_every_page_is_in_the_navigation_once():
    config = yaml.load((ROOT / "mkdocs.yml").read_text(encoding="utf-8"), yaml.BaseLoader)
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert sorted(pages_in(config["nav"])) == sorted([*pages, "repository/spec/README.md"])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return {
        page.relative_to(folder).as_posix(): page.read_text(encoding="utf-8")
        for page in folder.rglob("*.html")
    }


@pytest.mark.slow
def test_the_reference_has_every_public_name_and_no_other(site):
    reference = "".join(html for path, html in site.items() if path.startswith("api/"))
    shown = set(re.findall(r'<h\d id="(sergent[^"]*)"', reference))
    names = {line.partition("(")[0] for line in PINNED.read_text().splitlines()}
    # A constructor is shown as the signature of its class.
    assert shown == {name.removesuffix(".__init__") for name in names} | set(MODULES)


@pytest.mark.slow
def test_the_site_loads_nothing_from_another_host(site):
    elsewhere = re.compile(r'<(?!a )\w+ [^>]*\b(?:src|href)="(?:https?:)?//[^"]*')
    assert [found for html in site.values() for found in elsewhere.findall(html)] == []


@pytest.mark.slow
def test_a_link_out_of_the_manual_leads_to_a_page_with_that_file(site):
    assert 'href="repository/examples/editor.py.html"' in site["tutorial.html"]
    assert "ScriptedModel" in site["repository/examples/editor.py.html"]
    assert 'href="../../glossary.html"' in site["repository/spec/index.html"]
