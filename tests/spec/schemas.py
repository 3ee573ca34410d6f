import json
from functools import cache

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from tests.needs import ROOT

SCHEMAS = {p.name: json.loads(p.read_text()) for p in (ROOT / "spec" / "schemas").glob("*.json")}


@cache
def validator(name):
    registry = Registry().with_resources((k, Resource.from_contents(v)) for k, v in SCHEMAS.items())
    return Draft202012Validator(SCHEMAS[f"{name}.schema.json"], registry=registry)


def valid_lines(path):
    """The lines of a record file, each checked against the schema and the canonical form."""
    lines = []
    for text in path.read_bytes().decode("ascii").splitlines(keepends=True):
        lines.append(json.loads(text))
        validator("line").validate(lines[-1])
        canonical = json.dumps(lines[-1], sort_keys=True, separators=(",", ":"), allow_nan=False)
        assert text == canonical + "\n"
    return lines
