"""The tests that every backend passes: `pytest --pyargs kernelconformance --backend=NAME`."""
