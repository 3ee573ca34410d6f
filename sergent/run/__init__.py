"""Configuring a Run, taking it through its stages, and what comes of it."""
