"""One self-contained HTML page about recorded Runs, which `sergent report` writes.

`page` reads the Runs once. It adds each to the totals and to `periods`, which `chart` draws, and
keeps the last ones in `latest`. `listing` embeds those as data, made by `run_section` and
`search_words` and shrunk by `deduplication`. The scripts beside these modules list and search them
in the browser. All HTML is made by `markup`, which escapes text.
"""
