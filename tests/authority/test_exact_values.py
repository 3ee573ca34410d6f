"""A value is kept exactly or refused with its path, and alike in memory and in a store."""

import dataclasses
import enum
import itertools
from collections import OrderedDict, defaultdict, deque, namedtuple
from contextlib import suppress
from decimal import Decimal
from typing import Any

import attrs
import numpy as np
import pydantic
import pytest
from pydantic import BaseModel
from pyrsistent import pdeque, pmap

import sergent as sg
from tests.scene.changing import mutate, refusal, run_that
from tests.stores.zoo import anatomy

_names = (f"exact {number}" for number in itertools.count())


class Status(enum.IntEnum):
    OK = 200

    @classmethod
    def _missing_(cls, value):
        member = int.__new__(cls, value)
        member._name_, member._value_ = "OK", value  # a name that tells nothing
        return member


class Shade(enum.Enum):
    RED = "red"

    @classmethod
    def _missing_(cls, value):
        member = object.__new__(cls)
        member._name_, member._value_ = None, value
        return member


class Mode(enum.IntFlag):
    READ = 1


class Price(BaseModel, frozen=True):
    cents: int


@dataclasses.dataclass(frozen=True)
class FrozenDataclass:
    cents: int


@attrs.frozen(slots=False)
class FrozenAttrs:
    cents: int


class Tuple(namedtuple("Tuple", "cents")):
    pass


class Stamped:
    __slots__ = ("stamp",)


@dataclasses.dataclass(slots=True)
class Slotted(Stamped):
    visits: int = dataclasses.field(init=False, default=0)


@attrs.define
class Late:
    visits: int = attrs.field(init=False)


@pydantic.dataclasses.dataclass
class LateChecked:
    visits: int = dataclasses.field(init=False)


def having(record, **attributes):
    for name, value in attributes.items():
        setattr(record, name, value)
    return record


NAN = float("nan")
NUMPY = [np.float32(0.1), np.int64(3), np.longlong(3), np.uint8(7), np.bool_(True), np.str_("é")]
EDITS = {
    "a wider deque": (deque([1, 2], 2), deque([1, 2, 3], 5)),
    "only a deque's bound": (deque([1], 2), deque([1])),
    "a persistent deque": (pdeque([1], 1), pdeque([1, 2], 2)),
    "a deque in a list": ([deque([1], 1)], [0, deque([1], 2)]),
    "a defaultdict's factory": (defaultdict(list), defaultdict(set)),
    "other factories": (defaultdict(Decimal), defaultdict(OrderedDict)),
    "a pmap's key that equals the old one": (pmap({1: "x"}), pmap({True: "x"})),
    "a pseudo-member": (Status.OK, Status(418)),
    "another pseudo-member": (Shade("teal"), Shade("mauve")),
    "a pseudo-member as a key": ({Status.OK: 1}, {Status(418): 1}),
    "keys that equal no copy": ({Shade("teal"): 1, NAN: [1]}, {NAN: [2]}),
    "such a key in a tuple": ({(1, NAN): [1]}, {(1, NAN): [2]}),
    "unnamed flags": (Mode.READ, Mode(9)),
    "a numpy float": (1.0, np.mean([1.0, 2.0])),
    "other numpy scalars": ([], [*NUMPY, np.str_(""), np.datetime64("2026-01-01")]),
    "a base class's slot": (having(Slotted(), stamp=1), having(Slotted(), stamp=2, visits=3)),
    "an unset attrs field": (Late(), having(Late(), visits=1)),
    "a pydantic dataclass's late field": (LateChecked(), having(LateChecked(), visits=1)),
    "a named tuple's attribute": (Tuple(1), having(Tuple(1), note=[1])),
    "a large set": (set(range(99)), {*range(2, 99), True, "a"}),
    "NaN in a large set": (frozenset({*range(99), float("nan")}), frozenset(range(99))),
}


@pytest.fixture
def processes(share, store):
    """An authority, and a way to see its Scene as a process that starts later would."""

    def start(scene, **options):
        name = next(_names)
        first = share(scene, name=name, **options)
        return first, lambda: share(scene, name=name, **options) if store else first

    return start


@pytest.mark.parametrize("case", EDITS)
def test_it_is_kept_now_in_the_past_and_through_undo(processes, case):
    before, after = EDITS[case]
    writer, reader = processes({"it": before})
    assert sg.run_blocking(run_that(lambda scene: scene.update(it=after)), writer, "Set it").changes
    assert anatomy(reader().read().scene["it"]) == anatomy(after)
    assert anatomy(reader().read(revision=0).scene["it"]) == anatomy(before)
    reader().undo(1)
    assert anatomy(writer.read().scene["it"]) == anatomy(before)


def test_a_pseudo_member_that_is_made_again_is_no_change():
    assert not mutate([Shade("teal")], lambda s: s.__setitem__(0, Shade("teal"))).changes


def test_a_small_change_to_a_large_set_is_still_shown_whole(processes):
    writer, reader = processes({"sets": [set(), set(range(50))]})
    with writer.edit() as draft:
        del draft.scene["sets"][0]
        draft.scene["sets"][0] ^= {0, 50}
    reader().undo(1)
    was, now = set(range(50)), set(range(1, 51))
    assert [commit.changes for commit in reader().history()] == [
        [(("sets", 0), set(), sg.ABSENT), (("sets", 0), was, now)],
        [(("sets", 0), sg.ABSENT, set()), (("sets", 1), now, was)],
    ]


def test_a_numpy_integer_in_an_int_field_is_refused_with_a_remedy(share):
    message = refusal(mutate(share(Price(cents=1)), lambda p: vars(p).update(cents=np.int64(2))))
    assert "at cents" in message and ".item()" in message


def test_an_attribute_that_a_model_does_not_declare_is_kept(processes):
    writer, reader = processes({"tea": Price(cents=1)})
    with writer.edit() as draft:
        draft.scene["tea"]._discount = 5
        draft.scene["milk"] = having(Price(cents=2), _discount=6)
    assert [row._discount for row in reader().read().scene.values()] == [5, 6]


@pytest.mark.parametrize("extra", ["ignore", "allow"])
def test_a_slot_of_a_model_is_kept(processes, extra):
    class Noted(BaseModel, extra=extra):
        __slots__ = ("_note",)

    def noted(note):
        object.__setattr__(row := Noted(), "_note", note)
        return row

    writer, reader = processes([noted([1])])
    with writer.edit() as draft:
        draft.scene[0]._note.append(2)
        draft.scene.append(noted([3]))
    assert [row._note for row in reader().read().scene] == [[1, 2], [3]]
    assert reader().read(revision=0).scene[0]._note == [1]


def test_a_key_added_to_a_mapping_that_is_now_a_record_conflicts(share):
    authority = share({"it": {}, "sample": Price(cents=0)})
    with authority.edit() as draft:
        draft.scene["it"] = Price(cents=1)
    with pytest.raises(sg.Conflict), authority.edit(base=0) as draft:
        draft.scene["it"][5] = 1


@pytest.mark.parametrize("cls", [Price, FrozenDataclass, FrozenAttrs, Tuple])
@pytest.mark.parametrize("holder", [list, frozenset, dict.fromkeys, lambda r: sg.Table({r[0]: 0})])
def test_nobody_holds_a_committed_frozen_row(cls, holder):
    mine = cls(cents=1)
    authority = sg.SharedSceneAuthority({"old": holder([mine])})
    result = mutate(authority, lambda scene: scene.update(new=holder([mine])))
    held = [*result.scene.values(), *authority.read().scene.values(), result.changes[0].after]
    for row in (mine, *itertools.chain(*held)):
        vars(row)["_spoilt"] = True
        with suppress(AttributeError):
            row.model_fields_set.clear()
    for row in itertools.chain(*authority.read().scene.values()):
        assert anatomy(row) == anatomy(cls(cents=1))


def test_a_frozen_sentinel_keeps_its_identity():
    @dataclasses.dataclass(frozen=True, eq=False)
    class Sentinel:
        pass

    unknown = Sentinel()
    assert sg.Snapshot({unknown: unknown}).scene[unknown] is unknown


def sqlalchemy_row():
    from sqlalchemy import orm

    class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
        pass

    class Part(Base):
        __tablename__ = "part"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    return Part(id=1)


def sqlmodel_row():
    import sqlmodel

    class Part(sqlmodel.SQLModel, table=True):
        __tablename__ = next(_names)
        id: int = sqlmodel.Field(primary_key=True)

    return Part(id=1)


def django_row():
    import django
    from django.conf import settings

    if not settings.configured:
        settings.configure(INSTALLED_APPS=["django.contrib.contenttypes"])
        django.setup()
    from django.contrib.contenttypes.models import ContentType

    return ContentType(id=1)


def peewee_row():
    import peewee

    return type("Part", (peewee.Model,), {})(id=1)


@pytest.mark.filterwarnings("ignore:This declarative base already contains")
@pytest.mark.parametrize("make", [sqlalchemy_row, sqlmodel_row, django_row, peewee_row])
def test_an_orm_instance_is_refused_with_its_path_and_a_remedy(share, make):
    row, told = make(), r"parts/p1 is a \w+: an ORM instance.*plain model or dataclass"
    for take in (share, sg.Snapshot, lambda scene: mutate(scene, print)):
        with pytest.raises(sg.InvalidScene, match=told):
            take({"parts": sg.Table({"p1": row})})
    authority = share({}, scene_type=dict[str, Any])
    with pytest.raises(sg.InvalidScene, match=told), authority.edit() as draft:
        draft.scene["parts"] = {"p1": row}
    assert authority.read().revision == 0


def test_an_orm_instance_is_refused_in_a_dict_that_becomes_a_table():
    authority = sg.SharedSceneAuthority({}, scene_type=dict[str, sg.Table[str, Any]])
    with pytest.raises(sg.InvalidScene, match="parts/p1"), authority.edit() as draft:
        draft.scene["parts"] = {"p1": peewee_row()}
    shelf = pydantic.create_model("Shelf", parts=(sg.Table[str, Any] | None, None))
    assert "parts/p1" in refusal(
        mutate(shelf(), lambda s: vars(s).update(parts={"p1": peewee_row()}))
    )


def test_an_orm_instance_may_still_be_metadata():
    authority = sg.SharedSceneAuthority({})
    with authority.edit(metadata={"user": django_row()}):
        pass
    assert authority.history()[0].metadata["user"].id == 1


def test_a_record_that_is_also_a_list_is_refused():
    @dataclasses.dataclass
    class Tags(list):
        owner: str

    with pytest.raises(sg.InvalidScene, match="tags is a Tags: both a record and a list"):
        sg.SharedSceneAuthority({"tags": Tags("ann")})
