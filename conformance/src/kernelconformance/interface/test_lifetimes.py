"""Compiled code outlives the functions that it came from, and must keep nothing of theirs alive."""

import gc
import gzip
import runpy
import textwrap
import weakref

import kernelinterface as ki

from .test_processes import python

USES = """
import dataclasses, enum, functools, typing
import kernelinterface as ki

class Mode(enum.IntEnum):
    ON = 1
    def sign(self):
        return 1

@dataclasses.dataclass
class Point:
    x: int = dataclasses.field(default_factory=lambda: 1)
    def __call__(self, out):
        out[0] = self.x

class Pair(typing.NamedTuple):
    a: int
    def twice(self):
        return 2 * self.a

class Refused(ValueError):
    def __init__(self, point):
        super().__init__(f"no {point}")

def helper(n=1):
    return Point().x * Mode.ON.sign() * Pair(n).twice()

def use(out, given: ki.Const[Point], mode=Mode.ON):
    out[0] = (helper(), given.x * mode)[out[0] % 2]
    if out[0] < 0:
        print(Point(out[0]), Pair(out[0]), Mode.ON, helper)
        raise Refused(Point(out[0]))

def launch_all(backend, out):
    for _ in range(70):
        ki.launch(backend, use, out, Point(), numgroups=1)
        ki.launch(backend, Point(), out, numgroups=1)
        ki.launch(backend, functools.partial(use, out), Point(), numgroups=1)
        ki.launch(backend, lambda: out.fill(helper()), numgroups=1)
    backend.result_of(lambda n: Pair(Point(n)), (1,))
    ki.synchronize(backend)
"""


def test_a_dropped_module_is_freed_with_its_arrays(backend, tmp_path):
    (tmp_path / "uses.py").write_text(USES)
    namespace = runpy.run_path(str(tmp_path / "uses.py"))["use"].__globals__
    namespace["out"] = ki.zeros(backend, 1, "int64")
    namespace["launch_all"](backend, namespace["out"])
    watched = [weakref.ref(namespace[name]) for name in ("out", "use", "Point", "Refused")]
    del namespace
    gc.collect()
    assert all(reference() is None for reference in watched)


def test_a_launch_keeps_none_of_its_arguments(backend):
    def copy(out, parts):
        out[0] = parts[0][0]

    gc.disable()
    try:
        for _ in range(70):
            arrays = [ki.zeros(backend, 1, "int64") for _ in range(2)]
            ki.launch(backend, copy, arrays[0], (arrays[1],), numgroups=1)
            ki.synchronize(backend)
            watched = list(map(weakref.ref, arrays))
            del arrays
            assert all(reference() is None for reference in watched)
    finally:
        gc.enable()


def test_an_error_is_still_raised_once_its_class_is_gone(device):
    def launch():
        class Refused(KeyError):
            pass

        def refuse():
            raise Refused("the message")

        ki.launch(device.backend, refuse, numgroups=1)

    with device.raises(KeyError, "the message") as caught:
        launch()
        gc.collect()
    assert caught.type.__name__ == "Refused"


def test_files_that_a_script_left_open_are_flushed_at_exit(backend, tmp_path):
    code = """
        import gzip, os
        class Log:
            def __del__(self):  # It fails if the script's globals outlive the modules that it imported.
                os.write(packed, gzip.compress(b"results"))
        packed = os.open("packed", os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0))
        plain, log = open("plain", "w"), Log()
        launch_all(backend, out)
        late = open("late", "w")
        for file in (plain, late):
            file.write("results")
    """
    python(backend, USES + textwrap.dedent(code), script=tmp_path / "main.py", cwd=tmp_path)
    assert (tmp_path / "plain").read_text() == (tmp_path / "late").read_text() == "results"
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"results"


def test_so_are_those_of_a_script_with_its_own_excepthook(backend, tmp_path):
    code = """
        import sys
        sys.excepthook = lambda *error: print(error)
        plain = open("plain", "w")
        launch_all(backend, out)
        plain.write("results")
    """
    python(backend, USES + textwrap.dedent(code), script=tmp_path / "main.py", cwd=tmp_path)
    assert (tmp_path / "plain").read_text() == "results"
