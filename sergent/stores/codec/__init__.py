"""Turns values into JSON text that gives them back exactly. This package needs no database.

- `codec`: `Codec`, the entry point, for whole values and for a commit's steps.
- `encoding` and `decoding`: between a value and JSON data. `scalars` handles dates, decimals and
  other values without parts.
- `classes`: which classes stored data may name, and under what names.
- `pieces`: encodes a large value a little at a time.
- `stand_ins`: reads and writes stored text without the user's classes.
- `unknown_fields`: hides the stored fields that this program's classes lack. `restoring_fields`
  puts them back into what it writes, and uses `record_matching` to follow moved records.
- `errors`: how all of these fail.
"""
