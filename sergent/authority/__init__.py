"""Holds a shared Scene, and has the one path by which it changes.

Every writer builds a `Write`, waits for the commit lock, and calls `Committer.commit`. The modules,
in reading order:

- `shared`: the public `SharedSceneAuthority`. `snapshot` has the versions that it hands out.
- `committer`, `commit_lock` and `ledger`: the commit path, its queue, and where commits are kept.
- `rehearsal`: applies and checks a whole plan. `stepwise` and `call` do so one call at a time.
- `patch`: a rehearsed plan. `patch_text`, `call_text` and `target_codec` store and load it.
- `rows` and `rebase`: what conflicts, and how a Patch commits after other writers have.
- `texts` and `patch_merging`: merging changes to one `Text`.
- `edits` and `history`: direct edits, undo, and past commits.
- `erasing` and `history_rewrite`: removing a row from the Scene and from its history.
- `source` and `proposal_table`: what a Source, and a store of proposals, must provide.
"""
