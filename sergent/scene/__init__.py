"""Copies, compares and validates the user's own values. Nothing here knows of Runs.

A version of a Scene is sealed: only the engine holds it, and nobody changes it. User code gets a
fork. The diff of a fork against its base gives the next sealed version, which shares every
unchanged part, so from then on `is` means "unchanged".

The modules, in reading order. The first three items are enough to follow the engine.

- `shapes`: `fork`, and the description of each class. `describing` picks the shape, from those in
  `records` and `containers`, and `fields` and `hints` read the annotations.
- `diff` and `steps`: finding and applying differences. `changes` is the public form. `equality`,
  `key_order`, `list_pairing` and `alignment` serve the diff.
- `validation`, with `leaf_rules` and `validators`. `sealing` takes in a value from outside.
- `table`: the `Table`, stored in `pages`, searched by `query` and `indexes`, and made from a
  declared field by `table_fields`.
- `fetching`, `source_pages` and `source_scene`: Tables whose rows are in a Source.
- `json_form`, `json_keys`, `json_size` and `fingerprint`: a value as JSON, or as a hash.
- `text`: long strings.
"""
