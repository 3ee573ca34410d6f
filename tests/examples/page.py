"""The code of docs/frameworks.md, which needs an application around it to run."""

import re

from tests.needs import ROOT

_PAGE = (ROOT / "docs/frameworks.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```py\n(.*?)^```", _PAGE, re.DOTALL | re.MULTILINE)


def block(start):
    [found] = [each for each in BLOCKS if each.startswith(start)]
    return found
