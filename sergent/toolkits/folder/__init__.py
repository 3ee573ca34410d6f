"""The ready-made Toolkit for a Folder."""
