"""Toolkits, and plans that are built one call at a time, whoever makes the calls."""
