"""Keeps the tests, and the processes that they start, out of the user's own cache, and verifies each pass."""

import tempfile

import pytest


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="ka-cache-")
    environment = pytest.MonkeyPatch()
    environment.setenv("KA_CACHE_DIR", folder.name)
    environment.setenv("KA_VERIFY", "1")
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(environment.undo)
