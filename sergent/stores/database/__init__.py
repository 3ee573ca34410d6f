"""Connections and transactions, for all that Sergent keeps in SQLite or PostgreSQL."""
