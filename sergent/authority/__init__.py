"""Who holds a Scene, and the one path by which it changes."""
