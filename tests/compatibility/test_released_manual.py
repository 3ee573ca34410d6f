"""The programs of the manual of 0.1.0 (commit 0fee181) run unchanged, and print what they did.

Nothing in `released_manual/` is ever edited or regenerated:

- `pages/` has each page's Python blocks, joined into one script as that release's tests did.
- `examples/` is that release's folder of examples.
- `printed/` has what each program printed with that release's code, with random IDs masked.
- `shop/` is a small input for the retail example, whose real data is not in the repository.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.models.loopback import serving
from tests.models.wires import Messages

RELEASED = Path(__file__).with_name("released_manual")
PAGES = "concurrency flows models operations policy records runs scenes sessions stores"
PAGES += " tutorial web"
EXAMPLES = ["consent", "conversation", "editor", "flows", "support_desk"]
RANDOM_ID = re.compile(r"(?<=_)[0-9a-f]{32}\b")


def output_of(*arguments, cwd, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("ANTHROPIC_")}
    # The released `examples` package must be found before today's.
    paths = [str(RELEASED), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment |= {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUTF8": "1", **variables}
    ended = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=environment,
        input="n\ny\n",  # the support desk asks twice for approval
        capture_output=True,
        encoding="utf-8",
    )
    assert ended.returncode == 0, ended.stderr
    return RANDOM_ID.sub("<id>", ended.stdout)


def printed(name):
    return (RELEASED / "printed" / f"{name}.txt").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES.split())
def test_a_pages_program_runs(page, tmp_path):
    shutil.copy(RELEASED / "pages" / f"{page}.py", tmp_path / "page.py")
    assert output_of("page.py", cwd=tmp_path) == printed(f"pages.{page}")


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_runs(example, tmp_path):
    assert output_of("-m", f"examples.{example}", cwd=tmp_path) == printed(f"examples.{example}")


@pytest.mark.slow
def test_the_retail_example_runs(tmp_path):
    shop = RELEASED / "shop"
    output = output_of("-m", "examples.retail", shop, shop / "tasks.json", cwd=tmp_path)
    assert output == printed("examples.retail")


@pytest.mark.slow
def test_the_readmes_program_runs_on_the_hosted_model_that_it_names(tmp_path):
    program = RELEASED / "pages/README.py"
    assert program.read_bytes() == (RELEASED / "examples/hello.py").read_bytes()
    wire = Messages()
    with serving(wire) as server:
        server.script(
            wire.reply('{"proceed": true, "message": "On it."}'),
            wire.reply('{"operations": [{"call": "move_card", "card": "c1", "to": "done"}]}'),
        )
        provider = {wire.key_variable: wire.key, wire.url_variable: server.url}
        output = output_of(program, cwd=tmp_path, NO_PROXY="127.0.0.1", **provider)
    assert output == printed("pages.README")
