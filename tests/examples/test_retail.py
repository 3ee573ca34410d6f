import json
import subprocess
import sys
from contextlib import closing

import pytest

from examples.retail.__main__ import Task, run_task
from examples.retail.shop import Product
from examples.retail.small_shop import small_shop
from examples.retail.tables import create_tables, open_shop
from tests.needs import ROOT, shared_data
from tests.tables.application import connect

CANCEL = {"call": "cancel_pending_order", "order_id": "#W1", "reason": "no longer needed"}


def retail(*arguments):
    command = [sys.executable, "-m", "examples.retail", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.slow
def test_every_task_gives_the_expected_status_and_rows():
    data = shared_data("tau-retail")
    tasks = json.loads((data / "tasks.json").read_bytes())
    printed = [json.loads(line) for line in retail(data, data / "tasks.json").stdout.splitlines()]
    assert len(printed) == len(tasks) == 106
    for line, task in zip(printed, tasks, strict=True):
        expected = task["expected"]
        assert line == {
            "id": task["id"],
            "status": expected["status"],
            "changed": expected["changed"],
        }


@pytest.mark.slow
def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "tasks.json").write_text("[{")
    ended = retail(tmp_path, tmp_path / "tasks.json")
    assert ended.returncode == 2
    assert "tasks.json is not JSON" in ended.stderr
    assert "Traceback" not in ended.stderr


def stocked_shop():
    """The view of a customer shows the products in their orders."""
    shop = small_shop()
    for name in ("Kettle", "Lamp"):
        shop.products[name] = Product(name=name, product_id=name, variants={})
    return shop


@pytest.fixture
def small_data(tmp_path):
    """The second task needs the first one undone, and the third is refused."""
    for name, rows in stocked_shop().model_dump().items():
        (tmp_path / f"{name}.json").write_text(json.dumps(rows))
    plans = [[CANCEL], [CANCEL], [CANCEL, CANCEL]]
    tasks = [{"id": n, "user_id": "c1", "operations": plan} for n, plan in enumerate(plans)]
    (tmp_path / "tasks.json").write_text(json.dumps(tasks))
    return tmp_path, tmp_path / "tasks.json"


@pytest.mark.slow
def test_the_command_prints_the_same_on_tables_as_in_memory(small_data, database_url):
    ended = retail(*small_data, "--database", database_url)
    printed = [json.loads(line) for line in ended.stdout.splitlines()]
    assert [line["status"] for line in printed] == ["success", "success", "failure"], ended.stderr
    tasks = [Task(**task) for task in json.loads(small_data[1].read_text())]
    assert printed == [run_task(stocked_shop(), task) for task in tasks]


def test_a_task_changes_the_real_columns(database_url, store):
    create_tables(database_url, stocked_shop())
    run_task(open_shop(store), Task(id=1, user_id="c1", operations=[CANCEL]))
    with closing(connect(database_url)) as connection:
        [(status, reason, balance)] = connection.execute(
            "SELECT status, cancel_reason, payment_methods -> 'gift_1' ->> 'balance'"
            " FROM orders JOIN users USING (user_id) WHERE order_id = '#W1'"
        )
    assert (status, reason, float(balance)) == ("cancelled", "no longer needed", 40)


@pytest.mark.slow
def test_a_database_that_is_in_use_or_out_of_reach_is_refused(small_data, sqlite_url, tmp_path):
    create_tables(sqlite_url, stocked_shop())
    nowhere = f"sqlite:///{tmp_path}/no/such.db"
    for url, message in ((sqlite_url, "a table orders already"), (nowhere, "could not be made")):
        ended = retail(*small_data, "--database", url)
        assert ended.returncode == 2 and message in ended.stderr
