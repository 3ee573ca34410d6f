"""A shop's support desk, over the retail data of Sierra's tau-bench (MIT licence).

The data is not included. `python -m examples.retail DATA_DIR TASKS_FILE` runs its tasks.
"""
