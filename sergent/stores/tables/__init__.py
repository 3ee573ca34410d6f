"""The application's own SQL tables as a Source.

An *image* is a row as the driver gives it, by column. A *hidden* column is one for which the row's
class has no field. Statements call their table `t`.

Opening:

- `source`, `declaration`: the public `SqlTables`, and its checked options.
- `catalog`, `sqlite_catalog`, `postgres_catalog`: what the database says of its tables.
- `binding`, `bound_table`, `fields/`: fit the classes to the tables, and convert their values.
- `reflection`: builds classes for tables that have none.
- `layout`: describes a table's keys and columns to toolkits.

Reading:

- `access`, `sql`: connections, and running statements on them.
- `reader`, `fetch`: rows and queries.

Committing:

- `ledger`: one commit, in one transaction. `locks` has the locks that it takes in PostgreSQL.
- `checks`: what is refused before anything is written.
- `writer`, `ordering`: write the rows, in an order that the constraints allow.
- `refusals`: turns a failed constraint into a `Reject`.
- `images`, `erasing`: the rows in the log, for history, undo and erase.
"""
