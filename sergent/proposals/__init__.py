"""What a model may propose, and how its reply is read.

The modules, in reading order:

- `operation`, `lookup` and `intent`: the classes that users subclass or configure.
- `context`, `hooks`, `limits` and `unset`: what those are given, and the rules for all hooks.
- `dialect`: the subset of JSON Schema that every provider accepts.
- `schema` and `translating`: from a pydantic model to that dialect. `outline` puts it in words.
- `decoding`: from a reply to typed values. On the way, `strict_json` parses the reply,
  `schema_check` checks it against the schema, and `rewriting` turns it into the JSON that pydantic
  reads.
- `key_of`, `choices`, `labels` and `label_resolver`: letting a model choose a row by its label.

Proposals that wait for a person are something else, and are in `sergent.review`.
"""
