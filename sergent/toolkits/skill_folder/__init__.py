"""A folder of skills, in the Agent Skills format, as one lookup."""
