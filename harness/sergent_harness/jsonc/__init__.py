"""JSON with comments and trailing commas: reading it, and changing only part of its text."""
