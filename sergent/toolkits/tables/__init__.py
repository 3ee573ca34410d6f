"""The ready-made Toolkit for any Scene of Tables.

The modules, in reading order:

- `tools`: `for_tables`, and the five tools as a model sees them.
- `declared` and `column`: the tables and columns that the Scene's classes declare.
- `table`: one Table of one Scene, with its key and what the database says of it.
- `finding` and `writing`: the work of the lookups and of the Operations.
- `answers`: keeps answers short. `prompting` has the instructions and examples for a Run.
"""
