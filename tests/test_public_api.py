"""Pins every public name and signature. A release may add lines to the file, and change none.

After adding to the API, run `python -m tests.test_public_api` and read the diff.
"""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import attrs

PINNED = Path(__file__).with_name("public_api.txt")
PARTS = "distributed flows mcp models policy review session stores testing toolkits web"
PARTS += " integrations.langchain integrations.openai_agents integrations.pydantic_ai"
MODULES = ["sergent", *(f"sergent.{part}" for part in PARTS.split())]
MODULES += ["sergent_harness", "sergent_observability"]

# Users are handed these and never make one, so their constructors are free to change.
MADE_BY_SERGENT = {
    *("Changes", "Commit", "Context", "Delta", "Edit", "IntentOnlyRun", "IntentSource", "Patch"),
    *("PendingCommit", "PlanCapableRun", "Preview", "RunHandle", "RunRecord", "RunResult"),
    *("Actor", "Assignment", "Candidate", "Flow", "FlowResult", "Outcome", "Reply", "Transition"),
    *("Proposal", "Server", "Step", "Tool", "Toolkit", "Transaction"),
}
OPAQUE = {"IntentSource"}


class Shown(str):
    __repr__ = str.__str__


def signature(function):
    """Names, kinds and defaults. Annotations print differently from one Python to the next."""

    def bare(parameter):
        default = parameter.default
        if default is not parameter.empty and not isinstance(default, int | float | str | None):
            default = Shown("()" if default == () else "...")
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([bare(each) for each in parameters if each.name != "self"]))


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("sergent")]
    found = {name: member for base in reversed(ours) for name, member in vars(base).items()}
    for base in ours:  # attributes that are only ever set on an instance
        source = inspect.getsource(base)
        found |= dict.fromkeys(re.findall(r"^ {8}self\.(\w+)(?::.*)? = ", source, re.MULTILINE))
        found = dict.fromkeys(getattr(base, "__annotations__", ())) | found
    found.pop("model_config", None)
    if attrs.has(cls):
        found |= dict.fromkeys(attrs.fields_dict(cls))
    found |= dict.fromkeys(getattr(cls, "model_fields", ()))
    if cls.__name__ in MADE_BY_SERGENT or getattr(cls, "_is_protocol", False):
        found.pop("__init__", None)
    return {n: m for n, m in sorted(found.items()) if n == "__init__" or not n.startswith("_")}


def describe(name, value):
    value = getattr(value, "__func__", value)
    if inspect.isfunction(value):
        yield f"{name}{signature(value)}{' async' * inspect.iscoroutinefunction(value)}"
        return
    yield name
    module, _, own_name = name.rpartition(".")
    if inspect.isclass(value) and module in MODULES and own_name not in OPAQUE:
        for member_name, member in members(value).items():
            yield from describe(f"{name}.{member_name}", member)


def public_api():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))


def test_the_public_api_is_as_pinned():
    assert list(public_api()) == PINNED.read_text().splitlines()


def test_importing_sergent_loads_no_event_loop_and_no_sdk():
    code = "import sys, sergent; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sergent.run.configured" in loaded
    assert not {"asyncio", "anyio", "anthropic", "openai", "sqlalchemy"}.intersection(loaded)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_api()))
