"""Record files: writing them, and reading them back.

- Writing: `writer` is the observer. `details` adds what replay needs, and `line_file` appends.
- Reading: `reader` parses lines into the models of `schema`, and gives the Runs of `recorded` and
  the application's `events`.
- Wording that the terminal and the report share: `describe`, `describe_calls` and `totals`.
"""
