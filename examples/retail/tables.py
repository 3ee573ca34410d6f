"""The same shop in SQL tables: a column for each scalar, and JSON for what is nested."""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

import sergent as sg
from examples.retail.shop import Shop
from sergent.stores import SqlStore, SqlTables

JSON = sa.JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")

metadata = sa.MetaData()
users = sa.Table(
    "users",
    metadata,
    sa.Column("user_id", sa.Text, primary_key=True),
    sa.Column("name", JSON, nullable=False),
    sa.Column("address", JSON, nullable=False),
    sa.Column("email", sa.Text, nullable=False),
    sa.Column("payment_methods", JSON, nullable=False),
    sa.Column("orders", JSON, nullable=False),
)
orders = sa.Table(
    "orders",
    metadata,
    sa.Column("order_id", sa.Text, primary_key=True),
    sa.Column("user_id", sa.ForeignKey("users.user_id"), nullable=False, index=True),
    sa.Column("address", JSON, nullable=False),
    sa.Column("items", JSON, nullable=False),
    sa.Column("fulfillments", JSON, nullable=False),
    sa.Column("status", sa.String(30), nullable=False),
    sa.Column("payment_history", JSON, nullable=False),
    sa.Column("cancel_reason", sa.Text),
    sa.Column("exchange_items", JSON),
    sa.Column("exchange_new_items", JSON),
    sa.Column("exchange_payment_method_id", sa.Text),
    sa.Column("exchange_price_difference", sa.Numeric(10, 2)),
    sa.Column("return_items", JSON),
    sa.Column("return_payment_method_id", sa.Text),
)
products = sa.Table(
    "products",
    metadata,
    sa.Column("product_id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("variants", JSON, nullable=False),
)


def create_tables(url: str, shop: Shop) -> None:
    """Make and fill the tables without Sergent, as the shop's own application would have."""
    engine, data = sa.create_engine(url, poolclass=sa.NullPool), shop.model_dump()
    with engine.begin() as connection:
        if taken := metadata.tables.keys() & sa.inspect(connection).get_table_names():
            raise ValueError(f"The database has a table {min(taken)} already. Give an empty one.")
        metadata.create_all(connection)
        for table in metadata.sorted_tables:
            [column] = table.primary_key
            if rows := [{column.name: key, **row} for key, row in data[table.name].items()]:
                connection.execute(table.insert(), rows)


def open_shop(store: SqlStore) -> sg.SharedSceneAuthority[Shop]:
    return sg.SharedSceneAuthority(SqlTables(Shop), name="retail", store=store, policy="rebase")
