"""A folder of text files as a Source."""
