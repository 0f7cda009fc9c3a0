"""The debug backend."""
