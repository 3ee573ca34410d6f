"""How often `sergent edit` is right: python -m benchmarks.edit_accuracy PROVIDER/MODEL

Each request is given to the real command, with --yes, on a new copy of a small database. It is
right if every table then equals what its SQL leaves. The requests and their SQL are model-labelled.
"""

import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

TABLES = ("customer", "product", "purchase")
DATABASE = """
    CREATE TABLE customer (id INTEGER PRIMARY KEY, name TEXT NOT NULL, city TEXT, email TEXT);
    CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT NOT NULL, price REAL, stock INTEGER);
    CREATE TABLE purchase (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL REFERENCES customer,
        product_id INTEGER NOT NULL REFERENCES product, quantity INTEGER NOT NULL, status TEXT);
    INSERT INTO customer VALUES (3, 'Ann', 'Rome', 'ann@example.com'), (5, 'Bo', 'Lima', NULL),
        (8, 'Cy', 'Rome', 'cy@example.com'), (13, 'Di', 'Kyiv', NULL), (21, 'Ed', 'Bern', NULL);
    INSERT INTO product VALUES (2, 'Lamp', 30, 4), (4, 'Desk', 120, 1), (7, 'Chair', 45, 9),
        (9, 'Rug', 60, 0);
    INSERT INTO purchase VALUES (101, 3, 2, 1, 'open'), (102, 5, 7, 4, 'open'),
        (103, 8, 4, 1, 'shipped');
"""

# None of these was used in writing the command's prompt.
REQUESTS = {
    "Bo lives in Quito now": "UPDATE customer SET city = 'Quito' WHERE id = 5",
    "Set Di's email to d@example.com": "UPDATE customer SET email = 'd@example.com' WHERE id = 13",
    "Change the price of the Desk to 99": "UPDATE product SET price = 99 WHERE id = 4",
    "We have 12 of the Rug in stock": "UPDATE product SET stock = 12 WHERE id = 9",
    "Rename the customer Ed to Edda": "UPDATE customer SET name = 'Edda' WHERE id = 21",
    "Mark purchase 102 as shipped": "UPDATE purchase SET status = 'shipped' WHERE id = 102",
    "Purchase 101 should have a quantity of 3": "UPDATE purchase SET quantity = 3 WHERE id = 101",
    "Clear Cy's email": "UPDATE customer SET email = NULL WHERE id = 8",
    "Add a customer named Flo who lives in Nice": (
        "INSERT INTO customer (name, city) VALUES ('Flo', 'Nice')"
    ),
    "New product: Shelf, price 75, stock 6": (
        "INSERT INTO product (name, price, stock) VALUES ('Shelf', 75, 6)"
    ),
    "Create a customer called Gus": "INSERT INTO customer (name) VALUES ('Gus')",
    "Delete the customer Di": "DELETE FROM customer WHERE id = 13",
    "Remove the Rug from the products": "DELETE FROM product WHERE id = 9",
    "Delete purchase 103": "DELETE FROM purchase WHERE id = 103",
    "Raise the price of the Lamp by 5": "UPDATE product SET price = 35 WHERE id = 2",
    "Everyone in Rome has moved to Turin": "UPDATE customer SET city = 'Turin' WHERE city = 'Rome'",
    "Mark Bo's purchase as cancelled": "UPDATE purchase SET status = 'cancelled' WHERE id = 102",
    "Record an open purchase of 2 of the Chair by Ed": (
        "INSERT INTO purchase (customer_id, product_id, quantity, status) VALUES (21, 7, 2, 'open')"
    ),
    "Move Zed to Paris": "",
    "Which city does Cy live in?": "",
}


def contents(connection: sqlite3.Connection) -> list[object]:
    return [connection.execute(f"SELECT * FROM {name} ORDER BY id").fetchall() for name in TABLES]


def after(statement: str) -> list[object]:
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(DATABASE + statement)
        return contents(connection)


def outcome_of(model: str, request: str, statement: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "shop.db")
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(DATABASE)
            options = ["--database", str(path), "--model", model, "--max-rounds", "5", "--yes"]
            command = [sys.executable, "-m", "sergent_harness", "edit", *options, request]
            ended = subprocess.run(command, capture_output=True, text=True)
            found = contents(connection)
    if found != after(""):
        return "right" if found == after(statement) else "a wrong change"
    # Where nothing is to be done, a failure of the command is not the model's good judgement.
    return "right" if not statement and "Error:" not in ended.stderr else "no change"


def main(model: str) -> None:
    counts: Counter[str] = Counter()
    for request, statement in REQUESTS.items():
        counts[outcome := outcome_of(model, request, statement)] += 1
        print(f"{outcome:<16}{request}", flush=True)
    told = ", ".join(f"{name}: {counts[name]}" for name in ("right", "a wrong change", "no change"))
    print(f"{model}, of {len(REQUESTS)} requests: {told}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
