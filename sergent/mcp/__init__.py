"""A Toolkit as a Model Context Protocol server. It needs the `mcp` extra."""

try:
    from sergent.mcp.serving import Server, server
except ModuleNotFoundError as error:
    error.add_note("Install Sergent with its `mcp` extra: sergent[mcp].")
    raise

__all__ = ["Server", "server"]
