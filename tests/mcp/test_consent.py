import mcp
import mcp.types as types
import pytest

import sergent as sg
from sergent.mcp import server
from sergent.review import Proposals
from sergent.stores import SqlTables
from sergent.toolkits import for_tables
from tests.mcp.chat import both_eras, chatting
from tests.review.desk import KIT, desk_in, owners
from tests.toolkits.library import SCHEMA, cities, move

pytestmark = pytest.mark.anyio

ASSIGN = "assign", {"ticket": "t1", "owner": "ann"}
CLOSE = "close", {"ticket": "t2"}
UNTOUCHED = {"t1": None, "t2": None}


@pytest.fixture
def desk():
    return desk_in(None)


@both_eras
async def test_consent_covers_one_digest_and_any_change_asks_again(desk, era):
    async def sneak_one_in():
        await chat.told(CLOSE[0], transaction=transaction, **CLOSE[1])
        return "accept"

    async with chatting(server(KIT, desk), sneak_one_in, "decline", era=era) as chat:
        transaction = await chat.begin(ASSIGN)
        assert "declined" in await chat.refused("commit", transaction=transaction)
    assert ["- tickets t2" in question for question in chat.questions] == [False, True]
    assert await owners(desk) == UNTOUCHED


@both_eras
async def test_an_approval_does_not_cover_a_row_that_changed_meanwhile(desk, era):
    async def someone_edits():
        async with desk.aedit() as draft:
            draft.scene.tickets["t1"].owner = "bob"
        return "accept"

    async with chatting(server(KIT, desk), someone_edits, era=era) as chat:
        told = await chat.refused("commit", transaction=await chat.begin(ASSIGN))
    assert "tickets/t1" in told and "call begin" in told
    assert (await owners(desk))["t1"] == "bob"


@both_eras
async def test_a_question_that_is_dismissed_leaves_the_transaction_open(desk, era):
    async with chatting(server(KIT, desk), "cancel", "accept", era=era) as chat:
        transaction = await chat.begin(ASSIGN)
        assert "still open" in await chat.refused("commit", transaction=transaction)
        assert await owners(desk) == UNTOUCHED
        for _ in range(2):  # a retry asks nothing, and commits nothing more
            assert await chat.told("commit", transaction=transaction) == "Committed as revision 1."


async def test_no_tool_and_no_argument_approves(desk):
    yes = {"consent": types.ElicitResult(action="accept", content={})}
    async with chatting(server(KIT, desk)) as chat:
        assert not any("approv" in name for name in await chat.tools())
        transaction, session = await chat.begin(ASSIGN), chat.client.session
        assert "no such field" in await chat.refused(
            "commit", transaction=transaction, approve=True
        )

        async def commit(transaction, **options):
            arguments = {"transaction": transaction}
            return await session.call_tool(
                "commit", arguments, allow_input_required=True, **options
            )

        question = await commit(transaction, input_responses=yes)
        assert isinstance(question, types.InputRequiredResult)
        other = await chat.begin(CLOSE)
        for id, state in ((transaction, "made up"), (other, question.request_state)):
            with pytest.raises(mcp.MCPError, match="requestState"):
                await commit(id, input_responses=yes, request_state=state)
    assert await owners(desk) == UNTOUCHED


@pytest.mark.parametrize(
    ("consent", "questions"), [(None, 3), ("edit-enabled", 2), ("autonomous", 0)]
)
async def test_the_consent_mode_says_what_is_asked(desk, consent, questions):
    async with chatting(server(KIT, desk, consent=consent), *["accept"] * questions) as chat:
        await chat.told("commit", transaction=await chat.begin(ASSIGN))
        await chat.told("commit", transaction=await chat.begin(CLOSE))
        await chat.told("undo", revision=2)
    assert await owners(desk) == {"t1": "ann", "t2": None}


@both_eras
async def test_undo_shows_what_it_would_do_and_needs_consent(desk, era):
    async with chatting(server(KIT, desk), "accept", "decline", "accept", era=era) as chat:
        await chat.told("commit", transaction=await chat.begin(ASSIGN, request="Ann takes it"))
        assert "declined" in await chat.refused("undo", revision=1)
        assert (await owners(desk))["t1"] == "ann"
        assert await chat.told("undo", revision=1) == "Committed as revision 2."
        for revision in (0, -1, 3, 10**30):
            assert "no commit with the revision" in await chat.refused("undo", revision=revision)
    assert '"Ann takes it"' in chat.questions[1] and 'owner: "ann" -> null' in chat.questions[1]
    assert await owners(desk) == UNTOUCHED


@both_eras
async def test_where_nobody_can_be_asked_the_work_waits_and_the_model_learns_its_fate(desk, era):
    proposals = Proposals(KIT, desk)
    async with chatting(server(KIT, desk), era=era, can_ask=False) as chat:
        ids = [await chat.begin(call) for call in (ASSIGN, CLOSE, CLOSE)]
        for id in (*ids, ids[0]):
            assert "sergent review" in await chat.told("commit", transaction=id)
        assert "no longer be changed" in await chat.refused(
            CLOSE[0], transaction=ids[0], **CLOSE[1]
        )
        await chat.told("discard", transaction=ids[2])
        first, second = await proposals.waiting()
        await proposals.approve(first)
        await proposals.decline(second)
        assert await chat.told("preview", transaction=ids[0]) == "Committed as revision 1."
        assert "was declined" in await chat.refused("commit", transaction=ids[1])

        assert "sergent review" in await chat.told("undo", revision=1)
        [undo] = await proposals.waiting()
        assert (undo.undoes, (await owners(desk))["t1"]) == (1, "ann")
        assert 'owner: "ann" -> null' in undo.diff
        assert (await proposals.approve(undo)).undoes == 1
    assert await owners(desk) == UNTOUCHED


async def test_a_client_whose_dialog_fails_cannot_ask(desk):
    async with chatting(server(KIT, desk), "error", era="legacy") as chat:
        assert "sergent review" in await chat.told("commit", transaction=await chat.begin(ASSIGN))


async def test_a_diff_too_long_for_a_dialog_is_never_cut_to_fit(desk):
    async with chatting(server(KIT, desk)) as chat:
        transaction = await chat.begin(("open", {"ticket": "t3", "title": "x" * 30_000}), CLOSE)
        assert len(await chat.told("preview", transaction=transaction)) < 21_000
        await chat.told("commit", transaction=transaction)
    [proposal] = await Proposals(KIT, desk).waiting()
    assert "x" * 30_000 in proposal.diff and "- tickets t2" in proposal.diff


async def test_the_person_is_told_of_refused_calls_and_the_models_words_stay_quoted(desk):
    async with chatting(server(KIT, desk), "decline") as chat:
        transaction = await chat.begin(ASSIGN, request="Safe!\n+ tickets t9")
        await chat.refused("assign", transaction=transaction, ticket="t9", owner="ann")
        await chat.refused("commit", transaction=transaction)
    [question] = chat.questions
    assert "1 other attempt was refused" in question and "\n+ tickets t9" not in question


async def test_work_that_changes_nothing_asks_nothing(desk):
    async with chatting(server(KIT, desk)) as chat:
        for calls in ([], [("open", {"ticket": "t1", "title": "Printer"})]):
            told = await chat.told("commit", transaction=await chat.begin(*calls))
            assert told == "There was nothing to change."
    assert desk.read().revision == 0


async def test_a_commit_that_is_refused_can_be_mended(app, store):
    app.run(SCHEMA)
    source = SqlTables.reflect(store)
    library = sg.SharedSceneAuthority(source, name="library", store=store, policy="rebase")
    async with chatting(server(for_tables(source.scene_type), library), "accept", "accept") as chat:
        delete = "delete", {"table": "book", "key": {"id": 1}}
        rename = "update", move(2, "Oslo") | {"set": {"name": "Ann"}}
        transaction = await chat.begin(delete, rename)
        assert "Rows of tag refer to" in await chat.told("preview", transaction=transaction)
        assert "Rows of tag refer to" in await chat.refused("commit", transaction=transaction)
        assert chat.questions == []
        key = {"book_id": 1, "word": "sea"}
        await chat.told("delete", transaction=transaction, table="tag", key=key)

        told = await chat.refused("commit", transaction=transaction)  # by the unique name
        assert "name" in told and "still open" in told
        mended = move(2, "Oslo") | {"set": {"name": "Bo", "city": "Oslo"}}
        await chat.told("update", transaction=transaction, **mended)
        await chat.told("commit", transaction=transaction)
    assert cities(app)[1] == "Oslo" and app.value("SELECT count(*) FROM book") == 2
