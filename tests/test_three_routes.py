"""Generated Scenes, of generated types, end the same in memory, in a store and in a file."""

import copy
import dataclasses
import enum
import itertools
import json
import random
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import attrs
import pydantic
import pytest
from typing_extensions import TypedDict

import sergent as sg
from sergent.testing import FunctionModel
from sergent_harness import InputError
from sergent_harness.scene_file import SceneFile
from sergent_harness.scene_json import scene_to_json
from tests.harness.scene_files import Replace, run_of


class Status(enum.IntEnum):
    OK = 200

    @classmethod
    def _missing_(cls, value):
        member = int.__new__(cls, value)
        member._name_, member._value_ = f"CODE_{value}", value
        return cls._value2member_map_.setdefault(value, member)


class Kind(NamedTuple):
    """A type, and a way to make a value of it. Given an old value, it keeps much of that."""

    annotation: Any
    make: Callable[[Any], Any]


LEAVES = {
    int: [0, 1, -7, 2**70],
    str: ["", "a", "é\n", "$class", "/* x */"],
    bool: [True, False],
    float: [0.5, -1e30],
    Decimal: [Decimal("19.90"), Decimal(3)],
    date: [date.min, date(2030, 1, 2)],
    UUID: [UUID(int=1), UUID(int=2)],
    Status: [Status.OK, Status(418)],
}
RECORDS = ["model", "frozen model", "dataclass", "attrs", "typed dict", "named tuple"]


class Generator:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.names = (f"Class{number}" for number in itertools.count())
        self.changes_a_bound = False

    def kind(self, depth):
        choices = [
            self.record,
            self.record,
            self.sequence,
            self.mapping,
            self.mapping,
            self.members,
        ]
        return self.chance.choice([*choices, self.leaf])(depth - 1) if depth else self.leaf(0)

    def leaf(self, _):
        cls = self.chance.choice(list(LEAVES))
        return Kind(cls | None, lambda old: self.chance.choice([None, *LEAVES[cls]]))

    def members(self, _):
        def make(old):
            held = set(range(self.chance.choice([2, 40]))) if old is None else set(old)
            return cls(held ^ {self.chance.randrange(45)})

        cls = self.chance.choice([set, frozenset])
        return Kind(cls[int], make)

    def edited(self, pairs, inner):
        pairs = [
            (key, inner.make(old) if self.chance.random() < 0.3 else old) for key, old in pairs
        ]
        for _ in range(self.chance.randint(1, 3)):
            taken = [pairs.pop(self.chance.randrange(len(pairs)))] if pairs else []
            new = [(self.chance.randrange(9), inner.make(None))]
            for pair in self.chance.choice([[], taken, taken + new, taken + new]):
                pairs.insert(self.chance.randint(0, len(pairs)), pair)
        return pairs

    def sequence(self, depth):
        def make(old):
            items = [item for _, item in self.edited(enumerate(old or ()), inner)]
            if cls is deque and old is not None and self.chance.random() < 0.2:
                self.changes_a_bound = True
                return deque(items, 99)
            return cls(items)

        inner, cls = self.kind(depth), self.chance.choice([list, list, tuple, deque])
        return Kind(tuple[inner.annotation, ...] if cls is tuple else cls[inner.annotation], make)

    def mapping(self, depth):
        inner, cls = self.kind(depth), self.chance.choice([dict, OrderedDict, sg.Table])
        return Kind(
            cls[int, inner.annotation], lambda old: cls(self.edited((old or {}).items(), inner))
        )

    def record(self, depth):
        library = self.chance.choice(RECORDS)
        kinds = {name: self.kind(depth) for name in ("a", "b")}
        cls = self.declare(library, {name: kind.annotation for name, kind in kinds.items()})

        def make(old):
            held = parts_of(old) if old is not None else {}
            parts = {
                name: held[name]
                if held and self.chance.random() < 0.3
                else kind.make(held.get(name))
                for name, kind in kinds.items()
            }
            if library == "dataclass":
                record = cls(parts["a"])
                record.b = parts["b"]
                return record
            return getattr(cls, "model_construct", cls)(**parts)

        return Kind(cls, make)

    def declare(self, library, hints):
        name = next(self.names)
        if library == "dataclass":
            late = ("b", hints["b"], dataclasses.field(init=False))
            return dataclasses.make_dataclass(name, [("a", hints["a"]), late])
        if library == "attrs":
            fields = {key: attrs.field(type=hint) for key, hint in hints.items()}
            return attrs.make_class(name, fields, slots=True, frozen=True)
        if library == "typed dict":
            return TypedDict(name, hints)
        if library == "named tuple":
            return NamedTuple(name, hints.items())
        config = {"frozen": library == "frozen model", "arbitrary_types_allowed": True}
        return pydantic.create_model(name, __config__=config, **hints)


def parts_of(record):
    return record if isinstance(record, dict) else {"a": record.a, "b": record.b}


def exactly(value):
    """Classes, order and bounds too, worked out without the engine."""
    if hasattr(value, "b") or (isinstance(value, dict) and "b" in value):
        return type(value), {name: exactly(part) for name, part in parts_of(value).items()}
    if isinstance(value, Mapping):
        return type(value), [(key, exactly(part)) for key, part in value.items()]
    if isinstance(value, list | tuple | deque):
        return type(value), getattr(value, "maxlen", None), list(map(exactly, value))
    return type(value), value if isinstance(value, set | frozenset) else repr(value)


@pytest.mark.parametrize("seed", range(60))
def test_each_route_keeps_the_scene_exactly_or_refuses_it(seed, open_store, sqlite_url, tmp_path):
    generator = Generator(seed)
    scene_type, make = generator.record(3)
    versions = [make(None)]

    def authority(store):
        options = {"scene_type": scene_type, "name": "scene", "store": store}
        return sg.SharedSceneAuthority(versions[0], **options)

    memory, stored, path = authority(None), authority(open_store(sqlite_url)), tmp_path / "s.json"
    path.write_text("// mine\n" + json.dumps(scene_to_json(versions[0]), indent=seed % 3 or None))
    for _ in range(4):
        versions.append(after := make(copy.deepcopy(versions[-1])))
        run = run_of(scene_type, lambda _, after=after: Replace(copy.deepcopy(after)))
        run = run.evolve(model=FunctionModel(lambda _, run=run: [run.operations[0]()]))
        results = [sg.run_blocking(run, each, "Change it") for each in (memory, stored)]
        assert [exactly(result.unwrap()) for result in results] == [exactly(after)] * 2
        assert results[0].changes.as_json() == stored.history(limit=1)[0].changes.as_json()

        file, text = SceneFile(path, scene_type), path.read_text()
        with file.tracking_identity():
            scene = sg.run_blocking(run, file.scene, "Change it").unwrap()
        try:
            file.save(scene)
        except InputError as refusal:
            assert generator.changes_a_bound and "maxlen" in str(refusal)
            assert path.read_text() == text
        else:
            assert exactly(SceneFile(path, scene_type).scene) == exactly(after)
            assert path.read_text().startswith("// mine\n")

    for each in (memory, authority(open_store(sqlite_url))):
        past = [each.read(revision=number).scene for number in range(5)]
        assert list(map(exactly, past)) == list(map(exactly, versions))
        assert exactly(each.read(revision=each.undo(4)).scene) == exactly(versions[3])
