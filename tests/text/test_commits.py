"""A Text that has moved on, under each kind of writer."""

import dataclasses
import json
from typing import Annotated, NamedTuple, NewType

import attrs
import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypeAliasType, TypedDict

import sergent as sg
from tests.spec.schemas import validator
from tests.text.docs import (
    KIT,
    LONG,
    Append,
    Card,
    Count,
    Doc,
    Insert,
    Publish,
    Read,
    Replace,
    aput,
    opened,
    planning,
    put,
)

TEXT = "one two three"
COMMA = Insert(at=7, text=",")


def race(typed, *plan, text=TEXT, run=(), policy="rebase", **options):
    authority = opened(text, policy=policy)
    seen = authority.read()
    put(authority, typed)
    return sg.run_blocking(planning(*plan, **dict(run)), authority, "Go", base=seen, **options)


@pytest.mark.parametrize("rebase", ["rows", "view"])
@pytest.mark.parametrize("approve", [None, lambda preview: True])
def test_an_offset_needs_no_rebase_function(rebase, approve):
    result = race(f"zero {TEXT}", COMMA, run={"rebase": rebase}, approve=approve)
    assert result.scene.text == "zero one two, three"
    assert result.changes == [sg.Change(("text",), f"zero {TEXT}", "zero one two, three")]


def test_the_unit_of_conflict_is_the_whole_word():
    result = race("Pay 105", Replace(old="100", new="900"), text="Pay 100")
    assert result.error.kind == "merge_conflict" and "text, at line 1," in result.error.message
    assert result.error.metadata["scene_metadata"]["conflicts"] == [
        {"path": ["text"], "base": "Pay 100", "current": "Pay 105", "proposed": "Pay 900"}
    ]


@pytest.mark.parametrize("more", [Count(), Publish(), Replace(old="", new="x", field="plain")])
def test_a_plan_that_writes_more_than_texts_or_emits_is_not_merged(more):
    assert race(f"zero {TEXT}", COMMA, more).error.kind == "merge_conflict"


def test_nor_is_one_that_does_so_only_when_it_is_replayed():
    class Careful(sg.Operation[Doc]):
        """Capitalize, and tell if there is a count."""

        def apply(self, scene, context):
            scene.text = scene.text.replace("three", "THREE")
            if scene.words:
                context.emit(scene.text)

    authority = opened(TEXT)
    seen = authority.read()
    with authority.edit() as draft:
        draft.scene.text, draft.scene.words = f"zero {TEXT}", 4
    kit = sg.configure_toolkit(Doc, operations=[Careful])
    result = sg.apply_blocking(kit, authority, [Careful()], base=seen)
    assert (
        result.error.kind == "merge_conflict" and "more than change Texts" in result.error.message
    )


def test_merging_is_not_serializable():
    result = race("Ann met Bo. Then Ann left.", Replace(old="Ann", new="X"), text="Ann met Bo.")
    assert result.scene.text == "X met Bo. Then Ann left."


def test_checks_judge_the_merged_text():
    def short(transition):
        return "Too long." if len(transition.after.text) > 18 else None

    result = race(f"zero {TEXT}", COMMA, run={"checks": [short]})
    assert result.error.kind == "merge_conflict" and "Too long." in result.error.message


def test_validation_judges_the_merged_text():
    class Note(BaseModel):
        text: Annotated[sg.Text, Field(max_length=14)]

    authority = sg.SharedSceneAuthority(Note(text=TEXT))
    seen = authority.read()
    put(authority, "ones two three")
    with pytest.raises(sg.Reject, match="at most 14"):
        put(authority, "one two threes", seen)


def test_a_strict_authority_merges_no_plan():
    assert race(f"zero {TEXT}", COMMA, policy="strict").error.kind == "stale_patch"


def test_a_rebase_function_is_given_the_moved_text():
    def keep(patch, base, current):
        return patch.operations

    assert race(f"zero {TEXT}", COMMA, run={"rebase": keep}).scene.text == "zero on,e two three"


def test_a_commuting_operation_is_applied_to_the_current_text():
    assert race(f"{TEXT} four", Append(text=" five")).scene.text == f"{TEXT} four five"


def test_edits_and_undo_merge():
    authority = opened(TEXT, policy="strict")
    seen = authority.read()
    first = put(authority, "1 two three")
    put(authority, "one two 3", seen)
    assert authority.read().scene.text == "1 two 3"
    authority.undo(first)
    assert authority.read().scene.text == "one two 3"
    with pytest.raises(sg.Conflict, match="same place"):
        put(authority, "one two III", seen)
    put(authority, "uno two 3")
    with pytest.raises(sg.Conflict, match="same place"):
        authority.undo(first)


def crossing(scene, theirs, ours, **options):
    authority = sg.SharedSceneAuthority(scene, **options)
    seen = authority.read()
    for change in (theirs, ours):
        with authority.edit(seen) as draft:
            draft.scene = change(draft.scene) or draft.scene
    return authority.read().scene


def test_a_plain_string_is_not_merged():
    with pytest.raises(sg.Conflict):
        crossing(
            Doc(plain=LONG),
            lambda doc: setattr(doc, "plain", f"Start\n{LONG}"),
            lambda doc: setattr(doc, "plain", f"{LONG}End"),
        )


def test_a_row_may_have_moved_only_in_the_texts_that_are_written():
    def setting(**fields):
        return lambda doc: doc.cards.update(c=doc.cards["c"].model_copy(update=fields))

    start, ours = Doc(cards={"c": Card()}), setting(body="one two 3")
    merged = crossing(start, setting(body="1 two three"), ours)
    assert merged.cards["c"] == Card(body="1 two 3")
    for theirs in (
        setting(title="another card"),
        setting(summary="new"),
        lambda doc: doc.cards.clear(),
    ):
        with pytest.raises(sg.Conflict, match="cards/c changed"):
            crossing(start, theirs, ours)
    narrow = crossing(start, setting(title="t"), ours, rows=[("cards", "*", "*")])
    assert narrow.cards["c"] == Card(title="t", body="one two 3")


def test_a_text_in_a_list_merges_only_while_the_items_keep_their_places():
    start = Doc(pages=["Page one is blank", "Page two is blank"])

    def ours(doc):
        doc.pages[0] = "Page one is full"

    merged = crossing(start, lambda doc: doc.pages.__setitem__(0, "Leaf one is blank"), ours)
    assert merged.pages == ["Leaf one is full", "Page two is blank"]
    for theirs in (lambda doc: doc.pages.reverse(), lambda doc: doc.pages.insert(0, "Page 0")):
        for rows in ([], [("pages", "*")]):
            with pytest.raises(sg.Conflict):
                crossing(start, theirs, ours, rows=rows)

    def both(doc):
        doc.pages[:] = [page.replace("blank", "full") for page in doc.pages]

    with pytest.raises(sg.Conflict):
        crossing(start, lambda doc: doc.pages.reverse(), both)


@dataclasses.dataclass
class InDataclass:
    text: sg.Text | None


@attrs.frozen
class InAttrs:
    text: "sg.Text"


class InNamedTuple(NamedTuple):
    text: NewType("Body", sg.Text)


class InTypedDict(TypedDict):
    text: TypeAliasType("Body", sg.Text)


@pytest.mark.parametrize(
    ("scene_type", "make"),
    [
        (sg.Text, str),
        (InDataclass, InDataclass),
        (InAttrs, InAttrs),
        (InNamedTuple, InNamedTuple),
        (InTypedDict, lambda text: {"text": text}),
        (dict[int, sg.Text], lambda text: {7: text}),
        (dict[str, tuple[int, sg.Text]], lambda text: {"a": (1, text)}),
        (dict, lambda text: {"a": InAttrs(text)}),
    ],
)
def test_a_text_is_known_however_it_is_declared(scene_type, make):
    theirs, ours = (lambda _: make("1 two three")), (lambda _: make("one two 3"))
    assert crossing(make(TEXT), theirs, ours, scene_type=scene_type) == make("1 two 3")


@pytest.mark.anyio
async def test_a_transaction_that_has_read_the_text_it_writes_merges():
    authority = opened(TEXT)
    async with sg.begin(KIT, authority) as tx:
        await tx.call(Read())
        await tx.view()
        await tx.call(COMMA)
        await aput(authority, f"zero {TEXT}")
        assert (await tx.commit()).scene.text == "zero one two, three"


@pytest.mark.anyio
async def test_a_text_that_was_only_read_is_guarded_whole():
    authority = opened(TEXT)
    async with sg.begin(KIT, authority) as tx:
        await tx.call(Read())
        await tx.call(Replace(old="", new="x", field="plain"))
        await aput(authority, f"zero {TEXT}")
        assert (await tx.commit()).error.kind == "merge_conflict"


@pytest.fixture(params=["in memory", "stored"])
def long_doc(request, tmp_path):
    from sergent.stores import SqlStore

    with SqlStore(f"sqlite:///{tmp_path}/doc.db") as store:
        yield opened(LONG, **{"name": "doc", "store": store} if request.param == "stored" else {})


async def stored_patch(authority, way):
    insert = Insert(at=LONG.index("Line 70 "), text="New.\n")
    if way == "run":
        patch = (await sg.invoke_run(planning(insert), authority, "Go", commit=False)).patch
        return planning(insert).load_patch(patch.to_json())
    async with sg.begin(KIT, authority) as tx:
        await tx.call(Read())
        await tx.call(insert)
        return KIT.load_patch(tx.patch.to_json())


WITH_NEW = LONG.replace("Line 70 ", "New.\nLine 70 ")


@pytest.mark.anyio
@pytest.mark.parametrize("way", ["run", "transaction"])
async def test_a_stored_patch_holds_splices_and_survives_typing_elsewhere(long_doc, way):
    patch = await stored_patch(long_doc, way)
    assert len(patch.to_json()) < 3000 and validator("patch.v3").is_valid(
        json.loads(patch.to_json())
    )
    assert "@@ -68,6 +68,7 @@" in patch.preview.changes.unified_diff()
    with pytest.raises(ValueError, match="only the splices"):
        patch.preview.changes.json_patch()
    await aput(long_doc, f"Typed\n{LONG}")
    result = await sg.commit_patch(KIT, long_doc, patch)
    assert result.scene.text == f"Typed\n{WITH_NEW}"
    assert (await sg.commit_patch(KIT, long_doc, patch)).terminal_metadata["repeated"]


@pytest.mark.anyio
@pytest.mark.parametrize("way", ["run", "transaction"])
async def test_a_resumed_patch_goes_on_with_the_text_that_it_knew(long_doc, way):
    patch = await stored_patch(long_doc, way)
    await aput(long_doc, f"Typed\n{LONG}")
    async with sg.begin(KIT, long_doc, patch=patch) as tx:
        assert tx.scene.text == WITH_NEW
        await tx.call(Insert(at=len(WITH_NEW), text="End."))
        again = KIT.load_patch(tx.patch.to_json())
    await aput(long_doc, f"More\nTyped\n{LONG}")
    for _ in range(2):  # the second is a repeat
        async with sg.begin(KIT, long_doc, patch=again) as tx:
            assert (await tx.commit()).scene.text == f"More\nTyped\n{WITH_NEW}End."


@pytest.mark.anyio
async def test_typing_in_its_place_stops_a_stored_patch(long_doc):
    patch = await stored_patch(long_doc, "transaction")
    await aput(long_doc, LONG.replace("Line 70 ", "Row 70 "))
    assert "at line 71" in (await sg.commit_patch(KIT, long_doc, patch)).error.message
    with pytest.raises(sg.Conflict, match="at line 71"):
        async with sg.begin(KIT, long_doc, patch=patch):
            pass


@pytest.mark.anyio
async def test_approval_binds_the_splices():
    class Stamp(sg.Operation[Doc]):
        """Add the count."""

        def apply(self, scene, context):
            scene.text += f" ({scene.words})"

    authority, kit = opened(TEXT), sg.configure_toolkit(Doc, operations=[Stamp], rebase="rows")

    async def approve(preview):
        async with authority.aedit() as draft:
            draft.scene.text, draft.scene.words = f"zero {TEXT}", 4
        return True

    async with sg.begin(kit, authority) as tx:
        await tx.call(Stamp())
        assert "something else" in (await tx.commit(approve=approve)).error.message


def test_the_patch_of_a_plain_long_string_keeps_its_released_form():
    authority = sg.SharedSceneAuthority(Doc(plain=LONG))
    run = planning(Replace(old="Line 7 ", new="", field="plain"))
    text = sg.run_blocking(run, authority, "Go", commit=False).patch.to_json()
    assert json.loads(text)["format"] == "sergent.patch.v1"
    assert run.load_patch(text).preview.changes[0].before == LONG


@pytest.mark.anyio
async def test_a_model_is_told_only_what_is_around_its_change():
    async with sg.begin(KIT, opened(LONG)) as tx:
        step = await tx.call(Replace(old="Line 70 ", new="Row 70 "))
    assert "Row 70 of" in step.text and len(step.text) < 600
    assert step.changes[0].before == LONG
