"""Programs that show Sergent at work. Run one with `python -m examples.NAME`."""
