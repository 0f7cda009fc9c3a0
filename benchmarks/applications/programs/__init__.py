"""One module for each application."""
