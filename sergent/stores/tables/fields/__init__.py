"""One class for each kind of field: how it is selected, read, written and compared."""
