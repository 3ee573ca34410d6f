"""A Toolkit as a Model Context Protocol server. It needs the `mcp` extra.

A client's model stages changes in a Transaction, and a person approves the commit.

Modules:

- `serving`, `http`: the server, and its transport over HTTP.
- `tools`, `results`: the tools that a client is offered, and what they return.
- `calls`, `committing`: what each tool does.
- `transactions`: the Transactions that stay open between calls.
- `elicitation`: asking the person for approval through the client.
"""

try:
    from sergent.mcp.serving import Server, server
except ModuleNotFoundError as error:
    error.add_note("Install Sergent with its `mcp` extra: sergent[mcp].")
    raise

__all__ = ["Server", "server"]
