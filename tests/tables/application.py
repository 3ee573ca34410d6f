"""The other program: a plain connection to the same database, which knows nothing of Sergent."""

import sqlite3

import psycopg


def connect(url):
    """It commits each statement, unless it is told to BEGIN."""
    if url.startswith("sqlite"):
        path = url.removeprefix("sqlite:///")
        return sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=10)
    return psycopg.connect(url, autocommit=True)


class Application:
    def __init__(self, url):
        self.url = url
        self.is_sqlite = url.startswith("sqlite")
        self.connection = connect(url)

    def run(self, script, *, postgres=None):
        """`{key}` is an integer key that the database hands out."""
        if self.is_sqlite:
            self.connection.executescript(script.replace("{key}", "INTEGER PRIMARY KEY"))
        else:
            key = "integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
            self.connection.execute((postgres or script).replace("{key}", key))

    def rows(self, query):
        return self.connection.execute(query).fetchall()

    def value(self, query):
        [(value,)] = self.rows(query)
        return value

    def table_names(self):
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
        if not self.is_sqlite:
            query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        return {name for (name,) in self.rows(query)}

    def after_update(self, table, statement, *, of):
        """A trigger on a change of the column `of`. `statement` may use NEW."""
        name = f"{table}_{of}_changed"
        self.run(
            f"CREATE TRIGGER {name} AFTER UPDATE OF {of} ON {table} BEGIN {statement}; END",
            postgres=f"""
                CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                    IF pg_trigger_depth() = 1 THEN {statement}; END IF; RETURN NULL; END $$;
                CREATE TRIGGER {name} AFTER UPDATE OF {of} ON {table}
                    FOR EACH ROW EXECUTE FUNCTION {name}()""",
        )
