"""A quick way to build a named tuple, for those that every Run and every Step builds."""

make = tuple.__new__
"""`make(Entry, (a, b))` is `Entry(a, b)` less a Python-level call. Give every field, in order."""
