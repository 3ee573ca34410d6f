"""JSON with comments and trailing commas: reading it, and changing only part of its text.

`document` parses the text and knows where each value is. `layout` assigns the spaces and comments
to items. `splice` writes new data, and keeps all the text that it can.
"""
