"""A folder of skills, in the Agent Skills format, as one lookup.

`lookup` builds the lookup, `skill` finds and reads the files, and `front_matter` parses them.
"""
