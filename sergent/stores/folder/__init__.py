"""A folder of text files as a Source.

A *path* is relative to the folder, with `/` between its parts. Its *place* is the absolute path on
this machine.

- `source`, `scene`: the public `Folder` and `FolderScene`.
- `tree`, `gitignore`: which paths can be reached.
- `files`: reads one file, and keeps its line ends, BOM and mode through a change.
- `reader`: presents the files as the rows of a Table.
- `refusals`, `case_index`: the changes that a folder does not take.
- `ledger`: commits. It uses `planning` to work out what to do on the disk, `journal` to do that so
  that it can be taken back, and `commit_format` to log it.
- `erasing`: removes a file from the history.
- `state_directory`: the folder's `.sergent` directory and its lock.
"""
