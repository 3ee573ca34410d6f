"""Long strings: where two versions differ, and how such differences are kept, merged and shown.

- Keeping: `splices` is the fast, rough diff that history stores for any long string.
- Merging: `merging` is the three-way merge. It uses the word-level diff in `regions`, which is
  built on `aligning` and `words`. `declared` says which strings are `Text`s, and so may be merged.
- Showing: `passages` is the JSON form of a change, `unified` the unified diff, and `moves` detects
  renamed files.

`ends` has `Region` and the search for common prefixes and suffixes, which all three use.
"""
