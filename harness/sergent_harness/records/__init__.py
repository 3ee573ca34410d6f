"""Record files: writing them, and reading them back."""
