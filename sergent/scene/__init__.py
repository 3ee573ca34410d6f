"""Fork, diff and validate the user's own values. Nothing here knows of Runs."""
