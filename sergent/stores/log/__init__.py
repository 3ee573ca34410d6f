"""Sergent's own log of commits in SQL, with snapshots and the outbox.

A stored Scene is its latest *snapshot*, which is a full copy, plus the commits after it. The log of
a Source has commits only. These words are used throughout:

- A *stamp* is a random number that each commit draws, and a *mark* is a revision with its stamp. A
  process names its latest mark in each statement, and so notices a restored database.
- An *epoch* is a period in which the history is only added to. An erase or new classes start
  another, and every process then loads the Scene again.
- A Scene's *origin* is a random ID of its history. A Scene that is made again gets another.
- A *layout* is a digest of the types that a writer declared.
- The *weight* of some commits is about the bytes that replaying them costs.

The tables and the statements on them:

- `schema`, `statements`: the tables, and `Log`, which reads and appends one Scene's rows.
- `details`, `snapshots`, `outbox`, `file_versions`: each of those kinds of stored data.
- `opening`, `catalog`: finding, creating and deleting a Scene's row.

A Scene that the log itself keeps:

- `ledger`: `SqlLedger`, through which an authority commits. Start reading here.
- `head`, `loading`: the latest version in memory, and loading it.
- `mapper`: turns stored rows into the program's classes, and applies upgrade functions.
- `history`, `chosen_defaults`: past revisions, and the defaults that new fields have in them.
- `filtered_log`: the log for a program whose classes lack some stored fields.

The rest:

- `source_log`: the log of a Source.
- `pruning`, `erasing`, `scene_erasing`: removing history.
- `stored_scenes`, `inspection`, `checking`, `exporting`: reading with none of the user's classes.
"""
