"""Connections and transactions, for all that Sergent keeps in SQLite or PostgreSQL.

- `database`: `Database`, the entry point. It runs reads and writes, retries them after an outage,
  and creates and migrates tables.
- `engines`: checks URLs, and sets up SQLAlchemy Engines and their connections.
- `errors`: tells the drivers' errors apart.
- `postgres`: PostgreSQL's settings, with or without a pooler such as PgBouncer.
- `sqlite_file`: notices a SQLite file that was replaced, or inherited through `os.fork()`.
- `scrubbing`: removes the bytes of deleted data from a SQLite file.
- `prepared` and `pool`: skip SQLAlchemy's overhead on the path of every commit.
"""
