"""A framework is needed only by its own module."""

import subprocess
import sys

import pytest

PACKAGES = {"pydantic_ai": "pydantic_ai", "openai_agents": "agents", "langchain": "langchain_core"}


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_the_package_imports_no_framework():
    ended = python("import sys; from sergent.integrations import *; print(*sys.modules)")

    assert "sergent.integrations" in ended.stdout.split()
    assert not set(PACKAGES.values()) & set(ended.stdout.split())


@pytest.mark.parametrize("module", PACKAGES)
def test_a_missing_framework_names_its_extra(module):
    hide = f"import sys; sys.modules[{PACKAGES[module]!r}] = None"
    ended = python(f"{hide}; import sergent.integrations; sergent.integrations.{module}")

    assert f"pip install 'sergent[{module.replace('_', '-')}]'" in ended.stderr.splitlines()[-1]


def test_the_langchain_tools_need_only_what_their_extra_installs():
    hide = "import sys; sys.modules.update(langchain=None, langgraph=None)"
    ended = python(f"{hide}; from sergent.integrations.langchain import tools")

    assert ended.returncode == 0, ended.stderr
