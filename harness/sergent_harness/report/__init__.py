"""One self-contained HTML page about recorded Runs."""
