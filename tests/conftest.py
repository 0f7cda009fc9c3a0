"""Keeps the tests, and the processes that they start, out of the user's own cache, and verifies each pass.

A test marked `needs_pass(name)` runs once more with that pass left out of every pipeline, and must then fail.
"""

import tempfile

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_pass(*names): the test fails without each of these passes")
    config.addinivalue_line("markers", "stores_versions: it patches, but still uses versions on disk")
    folder = tempfile.TemporaryDirectory(prefix="ka-cache-")
    environment = pytest.MonkeyPatch()
    environment.setenv("KA_CACHE_DIR", folder.name)
    environment.setenv("KA_VERIFY", "1")
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(environment.undo)


@pytest.fixture(autouse=True)
def stored_versions(request):
    """A test that may patch the compiler must neither take versions from the disk, nor leave any there."""
    with pytest.MonkeyPatch.context() as patch:
        if "monkeypatch" in request.fixturenames and not request.node.get_closest_marker("stores_versions"):
            patch.setattr("kernelcompiler.runtime.stored.Lookup._root", lambda self, parts: None)
        yield


def pytest_generate_tests(metafunc):
    if names := [name for mark in metafunc.definition.iter_markers("needs_pass") for name in mark.args]:
        ids = ["passes", *(f"fails-without-{name}" for name in names)]
        metafunc.parametrize("without_pass", [None, *names], indirect=True, ids=ids)


@pytest.fixture(autouse=True)
def without_pass(request):
    with pytest.MonkeyPatch.context() as patch:
        if name := getattr(request, "param", None):
            patch.setenv("KA_DISABLE", name)
            # Users may disable only the optional ones.
            patch.setattr("kernelcompiler.passes.pipeline.check_names", lambda _: None)
        yield name


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    if not (name := pyfuncitem.funcargs.get("without_pass")):
        return (yield)
    try:
        yield
    except (Exception, pytest.fail.Exception):
        return True
    pytest.fail(f"it passes without {name} too", pytrace=False)
