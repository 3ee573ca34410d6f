"""A quick way to build a named tuple, for those that every Run and every Step builds."""

new_tuple = tuple.__new__
"""`new_tuple(Entry, (a, b))` is `Entry(a, b)` less a Python-level call. Nothing checks the fields,
so give every one, in order."""
