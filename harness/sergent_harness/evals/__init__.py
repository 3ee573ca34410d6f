"""Evals: cases in a file, which test whether a model does what you want.

`cases` reads and extends the file, whose versions are in `formats`. `from_record` makes a case from
a recorded Run. `runner` runs the cases, and `judge` and `effects` compare each result with what its
case expects.
"""
