"""Configuring a Run, and taking it through its model calls."""
