"""Values as JSON text that gives them back exactly. This needs no database."""
