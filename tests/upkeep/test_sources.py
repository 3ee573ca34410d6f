"""Erasing and pruning the log of your own tables, and of a folder."""

import anyio
import pytest

import sergent as sg
from sergent.review import Proposals
from sergent.stores import SqlTables
from tests.folder.disk import KIT, change, on_disk, opened
from tests.tables.application import Application
from tests.tables.shop import SCHEMA, Shop, delete, open_shop, set_fields
from tests.upkeep.looking import bytes_of, holds, rows_of


@pytest.fixture
def app(process, database_url):
    application = Application(database_url)
    application.run(SCHEMA)
    yield application
    application.connection.close()


def test_a_row_of_a_table_goes_with_its_past(app, process):
    shop = open_shop(store := process())
    set_fields(shop, "customers", 3, email="cy@secret.test")
    with shop.edit() as draft:
        draft.scene.customers[3].city, draft.scene.customers[2].city = "Secretville", "Oslo"
    set_fields(shop, "customers", 1, city="Bodø")
    assert shop.erase(("customers", 3)) == 4
    assert app.rows("SELECT id FROM customer ORDER BY id") == [(1,), (2,)]
    assert not any(holds(store, text) for text in ("cy@secret", "Secretville", "opensesame"))
    other = open_shop(process())
    assert [[each.path for each in commit.changes] for commit in other.history()] == [
        *([], [("customers", 2, "city")], [("customers", 1, "city")], [])
    ]
    with pytest.raises(sg.Reject, match="has been erased"):
        other.undo(2)
    assert other.undo(3) == 5


def test_a_row_that_others_refer_to_can_lose_only_its_past(app, process):
    shop = open_shop(store := process())
    set_fields(shop, "customers", 1, email=None)
    before = rows_of(store)
    with pytest.raises(sg.Reject, match="invoice"):
        shop.erase(("customers", 1))
    assert rows_of(store) == before
    shop.erase(("customers", 1), past_only=True)
    assert not holds(store, "ann@a.test")
    assert app.value("SELECT name FROM customer WHERE id = 1") == "Ann"


def test_a_row_that_is_gone_already_or_never_was(app, process):
    shop = open_shop(store := process())
    delete(shop, "customers", 3)
    assert holds(store, "opensesame")  # for undo
    shop.erase(("customers", 3))
    assert not holds(store, "opensesame")
    for path in [("customers", 3), ("customers", "1"), ("nothing", 1), ("customers", 1, "name")]:
        with pytest.raises(sg.Reject, match="no row"):
            shop.erase(path)


def test_a_table_that_was_renamed_has_to_be_pruned_first(app, process):
    set_fields(open_shop(process()), "customers", 3, email="cy@secret.test")
    app.run("ALTER TABLE customer RENAME TO client")
    source = SqlTables(Shop, tables={"customers": "client", "invoices": "invoice"})
    shop = open_shop(store := process(), source=source)
    with pytest.raises(sg.Reject, match="before=1"):
        shop.erase(("customers", 3))
    store.prune("shop", before=1)
    shop.erase(("customers", 3))
    assert not holds(store, "cy@secret")


def test_the_log_of_tables_is_pruned(app, process):
    shop, idle = open_shop(store := process()), open_shop(process())
    idle.read()
    for city in ("First", "Second", "Third"):
        with shop.edit(run_id=sg.run_id_from(city)) as draft:
            draft.scene.customers[1].city = city
    assert store.prune("shop", before=2) == 2
    assert "First" not in str(rows_of(store))
    for authority in (shop, idle, open_shop(process())):
        with pytest.raises(sg.HistoryExpired):
            authority.undo(2)
        assert [commit.revision for commit in authority.history()] == [3]
    with idle.edit(run_id=sg.run_id_from("First")) as draft:
        draft.scene.customers[1].city = "First"
    assert (draft.revision, idle.undo(3)) == (1, 4)
    store.delete("shop")
    assert app.value("SELECT city FROM customer WHERE id = 1") == "Second"


def long(*words):
    return "\n".join([*(f"line {number}" for number in range(300)), *words])


def test_a_file_goes_with_its_past_and_its_earlier_names(process, tmp_path):
    (root := tmp_path / "notes").mkdir()
    notes = opened(root, {"other.md": "one"}, name="notes", store=(store := process()))
    change(notes, {"draft.md": long("Ann Secret")})
    change(notes, {"draft.md": long("Ann Secret", "more"), "other.md": "two"})
    change(notes, {"draft.md": None, "people/ann.md": long("Ann Secret", "more")})
    change(notes, {"draft.md": long("of another")})
    change(notes, {"draft.md": long("of another", "again")})
    notes.erase(("files", "people/ann.md"))
    assert on_disk(root).keys() == {"draft.md", "other.md"}
    assert not holds(store, "Ann Secret") and not holds(store, "people")
    assert [list(commit.changes) for commit in notes.history()][1:4] == [
        [(("files", "other.md"), "one", "two")],
        [],
        [(("files", "draft.md"), sg.ABSENT, long("of another"))],
    ]
    notes.undo(5)
    assert (root / "draft.md").read_text() == long("of another")


def test_a_folders_own_history_keeps_no_byte(tmp_path):
    notes = opened(tmp_path, {"ann.md": "Ann Secret"})
    change(notes, {"ann.md": "Ann Secret, again"})

    async def propose(authority):
        async with sg.begin(KIT, authority) as tx:
            await tx.call("delete_file", {"path": "ann.md"})
            await Proposals(KIT, authority).submit(tx.patch)

    anyio.run(propose, opened(tmp_path, name="another name"))
    notes.erase(("files", "ann.md"))
    assert [each.name for each in (tmp_path / ".sergent").rglob("*.old")] == []
    assert b"Ann Secret" not in bytes_of(tmp_path / ".sergent" / "history.db")


def test_a_folders_pruned_versions_go(process, tmp_path):
    (root := tmp_path / "notes").mkdir()
    notes = opened(root, {"a.md": long("first")}, name="notes", store=(store := process()))
    change(notes, {"a.md": long("second"), "b.md": "only early"})
    change(notes, {"a.md": long("third"), "b.md": None})
    change(notes, {"a.md": long("fourth")})
    store.prune("notes", before=2)
    versions = str(rows_of(store)["sergent_file_versions"])
    assert not any(word in versions for word in ("second", "only early"))
    change(notes, {"a.md": long("fourth", "fifth")})
    notes.undo(4)
    notes.undo(3)
    assert (root / "a.md").read_text() == long("third")
    store.delete("notes")
    assert rows_of(store)["sergent_file_versions"] == []
