"""`for_folder`, as a model meets it."""

import re

import pytest

import sergent as sg
from sergent.review.diff import changes_diff
from sergent.toolkits import for_folder
from sergent.toolkits.folder import reading
from tests.folder.disk import KIT, fill, on_disk, opened
from tests.text.docs import LONG

pytestmark = pytest.mark.anyio

FILES = {
    "a.md": b"\xef\xbb\xbfone two\r\nthree two\r\n",
    "docs/b.md": b"Two birds\n",
    "logo.png": b"\x89PNG\0two",
    ".gitignore": b".env\n",
    ".env": b"two secrets",
}


async def told(tx, name, **arguments):
    step = await tx.call(name, arguments)
    assert step.ok, step.text
    return step.text


def test_its_tools_and_their_risks():
    assert {tool.name: tool.risk for tool in KIT.tools(strict=True)} == {
        **dict.fromkeys(["list_files", "read_file", "search"], "safe"),
        **dict.fromkeys(["write_file", "replace", "move_file"], "edit"),
        "delete_file": "destructive",
    }
    assert all(tool.read_only for tool in for_folder(writable=False).tools())


async def test_work_is_staged_seen_by_lookups_and_committed_whole(root):
    async with sg.begin(KIT, opened(root, FILES)) as tx:
        assert await told(tx, "list_files") == ".gitignore\na.md\ndocs/b.md\nlogo.png"
        assert await told(tx, "read_file", path="./a.md") == "one two\nthree two\n"
        await told(tx, "replace", path="a.md", old="two\nthree", new="2\n3")
        await told(tx, "move_file", path="docs/b.md", to="birds/b.md")
        await told(tx, "write_file", path="new/c.md", text="TWO\n")
        await told(tx, "write_file", path="d", text="")
        await told(tx, "delete_file", path="d")
        found = await told(tx, "search", text="two")
        assert found == "a.md:2: 3 two\nbirds/b.md:1: Two birds\nnew/c.md:1: TWO"
        assert await told(tx, "list_files", path="new/") == "new/c.md"
        assert on_disk(root) == FILES
        result = await tx.commit()
    changed = {"a.md": b"\xef\xbb\xbfone 2\r\n3 two\r\n", "new/c.md": b"TWO\n"}
    wanted = FILES | changed | {"birds/b.md": FILES["docs/b.md"]}
    assert on_disk(root) == {path: data for path, data in wanted.items() if path != "docs/b.md"}
    assert sorted(changes_diff(result.changes).split("\n")) == sorted(
        [
            *("~ files a.md", "    @@ -1,2 +1,2 @@", "    -one two", "    -three two"),
            *("    +one 2", "    +3 two", "~ files docs/b.md, moved to birds/b.md"),
            *("+ files new/c.md", "    @@ -0,0 +1 @@", "    +TWO"),
        ]
    )


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("read_file", {"path": "missing"}, "There is no 'missing'"),
        ("read_file", {"path": ".env"}, "There is no '.env'"),
        ("read_file", {"path": "../notes/a.md"}, "Paths are relative"),
        ("read_file", {"path": "docs"}, "is a directory"),
        ("read_file", {"path": "logo.png"}, "not UTF-8 text"),
        ("read_file", {"path": "a.md", "line": 3}, "only 2 lines"),
        ("list_files", {"path": ".git"}, "There is no"),
        ("list_files", {"path": ".."}, "There is no"),
        ("search", {"text": ""}, "within one line"),
        ("search", {"text": "two", "path": ".env"}, "There is no"),
        ("replace", {"path": "a.md", "old": "two", "new": ""}, "more than once"),
        ("replace", {"path": "a.md", "old": "four", "new": ""}, "does not have"),
        ("replace", {"path": "a.md", "old": "", "new": "x"}, "is empty"),
        ("replace", {"path": ".gitignore", "old": ".env", "new": ""}, "read-only"),
        ("write_file", {"path": ".env", "text": ""}, "excluded by a .gitignore"),
        ("write_file", {"path": "/etc/x", "text": ""}, "no path within the folder"),
        ("write_file", {"path": "docs", "text": ""}, "is a directory"),
        ("write_file", {"path": "a/" * 99 + "x", "text": ""}, "64 levels deep"),
        ("write_file", {"path": "a/" * 999 + "x", "text": ""}, "at most 1,000 bytes"),
        ("search", {"text": "two", "path": "logo.png"}, "not UTF-8 text"),
        ("write_file", {"path": "new/", "text": ""}, "names a directory"),
        ("write_file", {"path": "a.md/x", "text": ""}, "is a file"),
        ("write_file", {"path": "logo.png", "text": ""}, "not UTF-8 text"),
        ("move_file", {"path": "a.md", "to": "docs/b.md"}, "exists"),
        ("move_file", {"path": ".gitignore", "to": "x"}, "read-only"),
        ("move_file", {"path": ".env", "to": "x"}, "There is no"),
        ("delete_file", {"path": "docs"}, "is a directory"),
    ],
)
async def test_a_mistake_is_a_refusal_that_says_why(root, name, arguments, cause):
    async with sg.begin(KIT, opened(root, FILES)) as tx:
        step = await tx.call(name, arguments)
        assert not step.ok and cause in step.text and not tx.preview.changes


@pytest.mark.parametrize("text", [LONG, "x" * 100_000, f"a\n{'y' * 90_000}\nb"], ids=len)
async def test_a_long_file_comes_in_parts_and_cannot_be_saved_from_one(root, text):
    async with sg.begin(KIT, opened(root, {"a": text})) as tx:
        first = part = await told(tx, "read_file", path="a")
        whole = ""
        while note := re.search(r"\n\[This is a part.*For more.*\]\Z", part):
            assert len(part) < reading.PAGE_CHARS + 200
            whole += part[: note.start()]
            place = {name: int(n) for name, n in re.findall(r"(\w+)=(\d+)", note[0])}
            part = await told(tx, "read_file", path="a", **place)
        assert whole + part.rpartition("\n")[0] == text
        for each in (first, part):
            assert (
                "would be lost" in (await tx.call("write_file", {"path": "a", "text": each})).text
            )


async def test_files_with_no_text_do_not_crowd_out_a_match(root):
    files = {f"assets/{number}.png": b"\xff" for number in range(60)} | {"z.md": "some text"}
    async with sg.begin(KIT, opened(root, files)) as tx:
        assert await told(tx, "search", text="text") == "z.md:1: some text"


async def test_a_moved_and_edited_file_is_shown_by_its_edit(root):
    async with sg.begin(KIT, opened(root, {"a": LONG[:600]})) as tx:
        await told(tx, "move_file", path="a", to="b")
        await told(tx, "replace", path="b", old="Line 25 of the text.\n", new="")
        heading, _, *lines = changes_diff(tx.preview.changes).split("\n")
    assert heading == "~ files a, moved to b" and lines[3] == "    -Line 25 of the text."


async def test_a_new_file_with_carriage_returns_can_be_edited_at_once(root):
    async with sg.begin(KIT, opened(root)) as tx:
        await told(tx, "write_file", path="a", text="a\r\nb\r\n")
        await told(tx, "replace", path="a", old="a\r\nb", new="c\r\nd")
        await tx.commit()
    assert on_disk(root) == {"a": b"c\r\nd\r\n"}


async def test_another_programs_new_file_of_the_same_name_is_a_conflict(root):
    async with sg.begin(KIT, opened(root)) as tx:
        await told(tx, "write_file", path="a", text="ours")
        fill(root, {"a": "theirs"})
        assert (await tx.commit()).error.kind == "merge_conflict"
    assert on_disk(root) == {"a": b"theirs"}


async def test_a_large_folder_is_listed_by_directory_and_in_parts(root):
    paths = [f"{top}{number:03}" for top in ("big/", "f", "more/sub/") for number in range(250)]
    kit = KIT.evolve(limits=sg.Limits(max_rows_read=300))
    async with sg.begin(kit, opened(root, dict.fromkeys(paths, "hit\n"))) as tx:
        *first, note = (await told(tx, "list_files")).split("\n")
        assert f"after={first[-1]!r}" in note
        rest = (await told(tx, "list_files", after=first[-1])).split("\n")
        assert first + rest == ["big/", *paths[250:500], "more/"]
        assert await told(tx, "list_files", path="more") == "more/sub/"
        found = (await told(tx, "search", text="HIT")).split("\n")
        assert len(found) == reading.MAX_MATCHES + 1 and "There are more" in found[-1]


@pytest.mark.parametrize(
    ("theirs", "policy", "is_merged"),
    [
        ({"a": "1 two three"}, "rebase", True),
        ({"a": "1 two three"}, "strict", False),
        ({"a": "one two THREE"}, "rebase", False),
        ({"b": "no longer as it was read"}, "rebase", False),
    ],
)
@pytest.mark.parametrize("way", ["at once", "stored", "resumed"])
async def test_another_programs_edit_meanwhile(root, theirs, policy, is_merged, way):
    notes = opened(root, {"a": "one two three", "b": "read"}, policy=policy)
    async with sg.begin(KIT, notes) as tx:
        await told(tx, "read_file", path="a")
        await told(tx, "read_file", path="b")
        await told(tx, "replace", path="a", old="three", new="3")
        patch = KIT.load_patch(tx.patch.to_json())
        fill(root, theirs)
        before = on_disk(root)
        error = (await tx.commit()).error if way == "at once" else None
    if way == "stored":
        error = (await sg.commit_patch(KIT, opened(root, policy=policy), patch)).error
    elif way == "resumed":
        try:
            async with sg.begin(KIT, opened(root, policy=policy), patch=patch) as tx:
                error = (await tx.commit()).error
        except sg.Conflict as conflict:
            error = conflict
    assert (error and error.kind) == (None if is_merged else "merge_conflict")
    assert on_disk(root) == (before | {"a": b"1 two 3"} if is_merged else before)


async def test_a_patch_for_one_folder_does_not_commit_to_another(root, tmp_path):
    async with sg.begin(KIT, opened(root)) as tx:
        await told(tx, "write_file", path="a", text="")
    (other := tmp_path / "other").mkdir()
    assert (await sg.commit_patch(KIT, opened(other), tx.patch)).error and not on_disk(other)
