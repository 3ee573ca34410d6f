"""Cases in a file, and running them."""
