"""One class for each kind of field: how it is selected, read, written and compared.

- `base`: `BoundField`, which the others extend.
- `numbers`, `texts`, `datetimes`, `documents`: the classes for each kind of value.
- `kinds`, `choosing`: which class serves an annotation over a column.
- `sqlite_functions`: the functions that let SQLite compare values as Python does.
"""
