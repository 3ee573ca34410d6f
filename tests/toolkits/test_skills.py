import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import jsonschema
import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.flows import lookup_reply, with_lookups
from sergent.mcp import server
from sergent.testing import ScriptedModel, finish
from sergent.toolkits import skills
from sergent_harness import RecordFile, areplay, read_runs
from tests.mcp.chat import chatting

pytestmark = pytest.mark.anyio

BODY = "# Refunds\n\nSee references/rates.md.\n\n---\n\nNever more than was paid."
REFUNDS = f"---\nname: refunds\ndescription: How to refund a café.\n---\n\n{BODY}\n"
LISTED = ['- refunds: "How to refund a café."', '- tone: "How to write."']


class Order(BaseModel):
    refunded: int = 0


class Refund(sg.Operation[Order]):
    """Refund an amount."""

    amount: int

    def apply(self, scene, context):
        scene.refunded += self.amount


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def with_front(*lines):
    return "\n".join(["---", *lines, "---", BODY])


def kit_for(folder):
    return sg.configure_toolkit(Order, operations=[Refund], lookups=[skills(folder)])


def tool_of(kit, **options):
    return next(tool for tool in kit.tools(**options) if tool.name == "read_skill")


def listed(kit):
    return tool_of(kit).description.splitlines()[1:]


async def read(kit, name="refunds", **operands):
    async with sg.begin(kit, Order()) as tx:
        return await tx.call("read_skill", {"name": name, **operands})


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "skills"
    write(folder / "refunds/SKILL.md", REFUNDS)
    write(folder / "refunds/references/rates.md", "---\nPostage is 5.\n")
    write(folder / "a/SKILL.md", "---\nname: tone\ndescription: How to write.\n---\nBe brief.")
    return folder


async def test_a_run_lists_the_skills_and_tells_a_body_only_when_asked(folder):
    lookup = skills(folder)
    model = ScriptedModel(
        [lookup(name="refunds")],
        [lookup(name="refunds", file="references/rates.md")],
        finish("Done.", Refund(amount=25)),
    )
    run = sg.configure_plan_capable_run(Order, model=model, operations=[Refund], lookups=[lookup])
    result = await sg.invoke_run(run, Order(), "Refund me")
    prompts = ["\n".join(each.content for each in request.messages) for request in model.requests]
    assert all(line in prompt for line in LISTED for prompt in prompts)
    assert ["Never more" in prompt for prompt in prompts] == [False, True, True]
    assert ["Postage is" in prompt for prompt in prompts] == [False, False, True]
    assert "Be brief" not in prompts[-1] and str(folder) not in prompts[-1]
    assert result.committed
    assert [each.source for each in result.citations] == [
        "refunds/SKILL.md",
        "refunds/references/rates.md",
    ]


async def test_it_serves_a_run_of_one_plan(folder):
    lookup = skills(folder)
    asked = lookup_reply(lookup(name="tone")), lookup_reply()
    model = ScriptedModel(*asked, sg.Decision(proceed=True), [Refund(amount=1)])
    run = sg.configure_plan_capable_run(Order, model=model, operations=[Refund])
    assert (await sg.invoke_run(with_lookups(run, [lookup]), Order(), "Refund me")).committed
    assert all(line in model.requests[0].messages[0].content for line in LISTED)
    assert "Be brief." in str(model.requests[-1].messages)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("part", "lines"), [("", LISTED), ("refunds", LISTED[:1])])
def test_the_tool_lists_the_skills_and_closes_the_name(folder, strict, part, lines):
    tool = tool_of(kit_for(folder / part), strict=strict)
    assert tool.read_only and tool.description.splitlines()[1:] == lines
    fits = jsonschema.Draft202012Validator(tool.schema).is_valid
    assert fits({"name": "refunds", "file": None}) and not fits({"name": "other", "file": None})
    assert fits({"name": "refunds"}) != strict


async def test_an_mcp_client_reads_with_no_transaction(folder):
    async with chatting(server(kit_for(folder), sg.SharedSceneAuthority(Order()))) as chat:
        tool = (await chat.tools())["read_skill"]
        assert tool.description.splitlines()[1:] == LISTED
        assert tool.input_schema["required"] == ["name"]
        told = await chat.client.call_tool("read_skill", {"name": "refunds"})
        assert not told.is_error and told.content[0].text.startswith(BODY)
        refused = await chat.client.call_tool("read_skill", {"name": "other"})
        assert refused.is_error and "tone" in refused.content[0].text


async def test_a_resumed_patch_fetches_nothing(folder):
    kit, order = kit_for(folder), sg.SharedSceneAuthority(Order())
    async with sg.begin(kit, order) as tx:
        await tx.call("read_skill", {"name": "refunds"})
        await tx.call(Refund(amount=1))
        text = tx.patch.to_json()
    later = kit_for(folder)
    (folder / "refunds/SKILL.md").unlink()
    async with sg.begin(later, order, patch=later.load_patch(text)) as tx:
        assert tx.steps[0].value == BODY and (await tx.commit()).committed


async def test_a_replay_fetches_nothing(folder, tmp_path):
    lookup = skills(folder)
    model = ScriptedModel([lookup(name="refunds")], finish("Done.", Refund(amount=1)))
    run = sg.configure_plan_capable_run(Order, model=model, operations=[Refund], lookups=[lookup])
    with RecordFile(tmp_path / "records", capture="full") as records:
        await sg.invoke_run(run, Order(), "Refund me", observers=[records])
    later = run.evolve(lookups=[skills(folder)])
    (folder / "refunds/SKILL.md").unlink()
    made = await areplay(later, next(read_runs(records.path)))
    assert made.differences == () and made.result.citations == (sg.Citation("refunds/SKILL.md"),)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_body_is_read_when_fetched_and_off_the_loop(folder, monkeypatch):
    monkeypatch.chdir(folder)
    kit, threads, read_text = kit_for("."), [], Path.read_text
    monkeypatch.chdir(folder.parent)

    def watched(path, **options):
        threads.append(threading.current_thread())
        return read_text(path, **options)

    monkeypatch.setattr(Path, "read_text", watched)
    path = write(folder / "refunds/SKILL.md", REFUNDS.replace(BODY, "    indented"))
    assert (await read(kit)).value == "    indented"
    assert threads and threading.current_thread() not in threads
    write(path, "Oops")
    assert "refunds/SKILL.md: It has no front matter" in (await read(kit)).error.message
    path.unlink()
    assert "no file 'SKILL.md'" in (await read(kit)).error.message


@pytest.mark.parametrize(
    "file", ["references/rates.md", "./references/rates.md", r"references\rates.md", "link.md"]
)
async def test_another_file_is_told_whole(folder, file):
    (folder / "refunds/link.md").symlink_to("references/rates.md")
    assert (await read(kit_for(folder), file=file)).value == "---\nPostage is 5.\n"


@pytest.mark.parametrize("file", [None, "", "SKILL.md"])
async def test_the_ways_to_ask_for_the_body(folder, file):
    assert (await read(kit_for(folder), file=file)).value == BODY


@pytest.mark.parametrize(
    "file",
    [
        *("../a/SKILL.md", r"..\a\SKILL.md", "references/../../a/SKILL.md", "{folder}/a/SKILL.md"),
        *("{folder}/refunds/SKILL.md", ".env", ".git/config", "to-hidden", "out", "away/SKILL.md"),
        *(
            "loop",
            "pipe",
            "references",
            ".",
            "missing.md",
            "nul\0",
            pytest.param("x" * 5000, id="x"),
        ),
    ],
)
async def test_only_a_skills_own_visible_files_are_reached(folder, file):
    own = folder / "refunds"
    write(own / ".env", "secret")
    write(own / ".git/config", "secret")
    links = {"to-hidden": ".env", "out": "../a/SKILL.md", "away": "../a", "loop": "loop"}
    for name, target in links.items():
        (own / name).symlink_to(target)
    os.mkfifo(own / "pipe")
    file = file.format(folder=folder)
    assert (await read(kit_for(folder), file=file)).error.message == (
        f"The skill refunds has no file {file!r}. Its files are: references/rates.md."
    )


async def test_a_refusal_lists_only_so_many_files(folder):
    kit = kit_for(folder)
    assert "only its instructions" in (await read(kit, "tone", file="x")).text
    for number in range(60):
        write(folder / f"a/{number:02}.md", "")
    assert (await read(kit, "tone", file="x")).text.endswith("48.md, 49.md.")


async def test_a_file_is_text_within_the_limit(folder):
    kit = kit_for(folder)
    for content, told in [
        (b"x" * 100_000, "xxx"),
        (b"x" * 100_001, "Refused: refunds/data: It has 100,001 bytes, and the limit is 100,000"),
        (b"\x89PNG", "Refused: refunds/data: It is not UTF-8"),
        (b"a\0b\0", "Refused: refunds/data: It has NUL"),
    ]:
        write(folder / "refunds/data", content)
        assert (await read(kit, file="data")).text.startswith(told)


UNTIDY = {
    "bom": "\ufeff" + REFUNDS,
    "crlf": REFUNDS.replace("\n", "\r\n"),
    "cr": REFUNDS.replace("\n", "\r"),
    "blank lines first": "\n \t\n" + REFUNDS,
    "spaces after the dashes": REFUNDS.replace("---\n", "--- \t\n", 2),
    "no-break spaces": REFUNDS.replace(": ", ":\xa0"),
    "folded": REFUNDS.replace("How to ", ">\n  How to\n  "),
    "literal": REFUNDS.replace("How to ", "|\n  How to\n\n  "),
    "wrapped": REFUNDS.replace("How to ", "How to\n  "),
    "comment": REFUNDS.replace("café.", "café. # for now"),
    "unknown keys": REFUNDS.replace("name:", "at: 2025-13-45\nx: !odd {a: [1]}\nname:"),
}


@pytest.mark.parametrize("case", UNTIDY)
async def test_an_untidy_file_reads_like_a_clean_one(folder, case):
    write(folder / "refunds/SKILL.md", UNTIDY[case])
    kit = kit_for(folder)
    assert listed(kit) == LISTED and (await read(kit)).value == BODY


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((text, text) for text in ["1.10", "007", "no", "12:30", "2025-01-01", "a --- b", "C#"]),
        ('"Use: in #general"', "Use: in #general"),
        (r'"\ud83d\ude00"', "😀"),
    ],
)
def test_values_are_taken_as_written(tmp_path, written, meant):
    write(tmp_path / "SKILL.md", with_front("name: 010", f"description: {written}"))
    assert listed(kit_for(tmp_path)) == [f"- 010: {json.dumps(meant, ensure_ascii=False)}"]


BAD = [
    ("", "no front matter. Begin it"),
    (BODY, "no front matter. Begin it"),
    ("---\nname: a\ndescription: b\n", "never ends. Put a line"),
    ("\n" + with_front("name: a", "description: Use: always"), "YAML at line 4: .* in quotes"),
    (with_front("name: a", 'description: "open'), "YAML at line 3: .*quoted"),
    (with_front("name: a", "description: \x1b"), r"Line 3 has the character '\\x1b'"),
    (with_front("name: a", "description: Post in #general"), "line 3, .*'#general' on. Put"),
    (with_front("name: a", 'description: "b" c'), "YAML at line 3: .* in quotes"),
    (with_front("words"), "no keys. Write"),
    (with_front(), "no name. Add"),
    (with_front("description: b"), "no name. Add"),
    (with_front("name: a", "description:"), "no description. Add"),
    (with_front("name: a", "description: [b]"), "as a list or a mapping. Put"),
    (with_front("name: a", "name: b"), "more than once. Keep"),
    *[
        (with_front(f"name: {name}", "description: b"), "is not valid. Use")
        for name in ["Refunds", "a b", "a_b", "-a", "a--b", "../a", "a" * 65]
    ],
    *[(REFUNDS.encode(each), "save it as UTF-8") for each in ["cp1252", "utf-16", "utf-16-le"]],
    (REFUNDS + "x" * 100_000, "limit is 100,000. Split"),
]


@pytest.mark.parametrize(("content", "told"), BAD, ids=[told for _, told in BAD])
def test_a_bad_file_is_named_with_its_cause_and_remedy(folder, content, told):
    path = write(folder / "bad/SKILL.md", content)
    with pytest.raises(ValueError, match=told) as raised:
        skills(folder)
    assert str(raised.value).startswith(f"{path}: ")


def test_a_bad_folder(folder, tmp_path):
    (tmp_path / "empty").mkdir()
    write(folder / "copy/SKILL.md", REFUNDS)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/SKILL.md").symlink_to(folder / "a/SKILL.md")
    for given, told in [
        (tmp_path / "missing", "missing is not a folder"),
        (folder / "a/SKILL.md", "SKILL.md is not a folder"),
        (tmp_path / "empty", "empty has no skills. Add one"),
        ("", "The path is empty"),
        (folder, "copy/SKILL.md and .*refunds/SKILL.md are both named 'refunds'. Rename"),
        (tmp_path / "linked", "linked/SKILL.md: .* link the whole directory"),
    ]:
        with pytest.raises(ValueError, match=told):
            skills(given)
    with pytest.raises(TypeError, match="one folder"):
        skills([folder])


async def test_where_skills_are_found(folder, tmp_path):
    write(tmp_path / "elsewhere/deep/skill.md", with_front("name: été", "description: Far."))
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    (folder / "cycle").symlink_to(folder)
    for ignored in [".old/SKILL.md", "refunds/template/SKILL.md", "README.md"]:
        write(folder / ignored, "Not a skill")
    kit = kit_for(folder)
    assert listed(kit) == [*LISTED, '- été: "Far."'] and (await read(kit, "été")).value == BODY


def test_yaml_is_imported_only_when_it_is_needed():
    code = "import sys, sergent.toolkits; assert 'yaml' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
