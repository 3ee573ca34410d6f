"""A fast way to build the named tuples that every Run and every Step creates."""

new_tuple = tuple.__new__
"""`new_tuple(Entry, (a, b))` builds `Entry(a, b)` without the cost of a Python-level call.

It checks nothing and applies no defaults, so give every field, in order.
"""
