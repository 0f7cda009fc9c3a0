"""The front end: Python functions to IR."""
