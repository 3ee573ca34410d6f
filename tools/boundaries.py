"""A linter: no package of the source uses a private attribute of another package.

A leading underscore on an attribute means "for this package only". What another package needs is
given by a function beside the class, such as `committer_of(authority)`. A subclass may use what it
inherits. Private parts of other libraries are reported too, unless `FOREIGN` lists them.

Run as a script it goes by names, so it sees through `Any` and `getattr`. As a mypy plugin it goes
by types, so it is not misled when two packages use the same name.
"""

import ast
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from mypy.nodes import CallExpr, MemberExpr
from mypy.plugin import Plugin

SOURCE = ("sergent", "sergent_observability", "harness/sergent_harness")
# The standard library documents these, in spite of their underscores.
DOCUMENTED = {"_asdict", "_fields", "_make", "_replace", "_get_running_loop", "_name_"}
# Each dependency that is named here has an upper bound in pyproject.toml.
FOREIGN = {
    "_is_protocol": "typing",
    "_custom_headers": "anthropic and openai",
    "_api_client": "google-genai, which only a user's own pydantic-ai model brings in",
    **dict.fromkeys(["_buckets", "_size", "_precord_buckets", "_precord_size"], "pyrsistent"),
}


def package_of(dotted_name):
    """`sergent.run` for all that is under it. The other two roots are one package each."""
    parts = dotted_name.split(".")
    return ".".join(parts[:2]) if parts[0] == "sergent" else parts[0]


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in {*DOCUMENTED, *FOREIGN}


def complaint(name):
    return f"{name} is private to another package. Give that package a function that returns it."


def is_own(receiver):
    return ast.unparse(receiver) in ("self", "cls", "super()")


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            for member in node.body:
                targets = getattr(member, "targets", [getattr(member, "target", member)])
                yield from (getattr(each, "id", getattr(each, "name", "")) for each in targets)
        elif isinstance(node, ast.Attribute) and is_own(node.value):
            yield node.attr


def used_in(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(receiver, name):
                pass
            case ast.Call(
                ast.Name("getattr" | "setattr" | "hasattr"), [receiver, ast.Constant(name), *_]
            ):
                pass
            case ast.keyword(str(name)):
                receiver = node
            case _:
                continue
        if is_private(name) and not is_own(receiver):
            yield node.lineno, name


def violations(roots):
    defined, used = defaultdict(set), []
    for root in roots:
        for path in sorted(root.rglob("*.py")):
            package = package_of(".".join(path.relative_to(root.parent).with_suffix("").parts))
            tree = ast.parse(path.read_bytes())
            defined[package].update(defined_in(tree))
            used += [(package, path, line, name) for line, name in used_in(tree)]
    return [
        f"{path}:{line}: {complaint(name)}"
        for package, path, line, name in used
        if name not in defined[package]
    ]


class BoundaryPlugin(Plugin):
    def get_attribute_hook(self, fullname):
        return _hook(fullname, "default_attr_type")

    def get_method_hook(self, fullname):
        return _hook(fullname, "default_return_type")


def _hook(fullname, result):
    if fullname.startswith("sergent") and is_private(fullname.rpartition(".")[2]):
        return partial(_check_use, fullname, result)
    return None


def _check_use(fullname, result, use):
    node = use.context.callee if isinstance(use.context, CallExpr) else use.context
    is_foreign = package_of(use.api.tree.fullname) != package_of(fullname)
    if is_foreign and isinstance(node, MemberExpr) and getattr(node.expr, "name", "") != "self":
        use.api.fail(complaint(fullname), node)
    return getattr(use, result)


def plugin(_version):
    return BoundaryPlugin


if __name__ == "__main__":
    sys.exit("\n".join(violations([Path(root) for root in sys.argv[1:] or SOURCE])) or None)
