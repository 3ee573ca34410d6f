"""The ready-made Toolkit for a Folder.

`tools` has the Operations and lookups, `reading` the lookups' answers, and `paths` the checks on a
model's paths. `prompting` has the instructions and examples for a Run that uses them.
"""
