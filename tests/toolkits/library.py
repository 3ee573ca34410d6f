"""A small database that has no classes, for the ready-made tools and the commands."""

import sergent as sg

SCHEMA = """
    CREATE TABLE author (id {key}, name VARCHAR(20) NOT NULL UNIQUE, city TEXT, bio TEXT);
    CREATE TABLE book (
        id {key}, title TEXT NOT NULL, author_id INTEGER NOT NULL REFERENCES author,
        price NUMERIC(6, 2), published DATE, shelf TEXT NOT NULL DEFAULT 'new'
    );
    CREATE TABLE tag (book_id INTEGER REFERENCES book, word TEXT, PRIMARY KEY (book_id, word));
    INSERT INTO author (name, city) VALUES ('Ann', 'Rome'), ('Bo', 'Lima'), ('Cy', NULL);
    INSERT INTO book (title, author_id, price, published) VALUES
        ('Salt', 1, 9.50, '2001-05-01'), ('Sand', 1, 20, '2010-01-01'), ('Snow', 2, NULL, NULL);
    INSERT INTO tag VALUES (1, 'sea');
"""


def move(author, city):
    return {"table": "author", "key": {"id": author}, "set": {"city": city}}


def cities(app):
    return [city for (city,) in app.rows("SELECT city FROM author ORDER BY id")]


FIND_ANN = {
    "calls": [{"call": "find", "table": "book", "where": [{"key": "author_id", "value": 1}]}],
    "next": "continue",
    "message": "",
}
ADD_DI = {
    "calls": [{"call": "insert", "table": "author", "row": [{"key": "name", "value": "Di"}]}],
    "next": "finish",
    "message": "Added.",
}


def rounds_run(kit, model):
    tools = {"operations": kit.operations, "lookups": kit.lookups, "checks": kit.checks}
    return sg.configure_plan_capable_run(kit.scene_type, model=model, **tools)
