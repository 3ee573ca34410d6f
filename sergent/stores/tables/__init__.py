"""The application's own SQL tables as a Source."""
