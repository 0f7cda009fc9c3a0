"""The part of the backend that runs as machine code, written in the subset of Python in `language`."""
