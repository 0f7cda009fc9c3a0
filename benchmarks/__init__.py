"""Races against peers. Run a module from the top of the repository: `python -m benchmarks.cpu`."""
