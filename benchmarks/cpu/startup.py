"""Import time, and the first call with a cold and a warm cache."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .. import harness
from ..harness import figure, ratio

# Each script prints a time. It runs alone, so that nothing else has been imported.
_IMPORT = """
import sys, time, numpy
start = time.perf_counter()
import kernelabstractions
print(time.perf_counter() - start)
assert "llvmlite" not in sys.modules
"""

_FIRST_CALL = """
import time, numpy as np, kernelabstractions as ka

@ka.kernel
def triad(out, a, b):
    i = ka.index()
    out[i] = a[i] + 3 * b[i]

out, a = np.zeros(1000, np.float32), np.ones(1000, np.float32)
{before}
start = time.perf_counter()
triad(ka.backend("cpu"))(out, a, a, ndrange=len(a))
print(time.perf_counter() - start)
assert (out == 4).all()
"""

_NUMBA = """
import time, numpy as np, numba

@numba.njit(parallel=True)
def triad(out, a, b):
    for i in numba.prange(len(out)):
        out[i] = a[i] + 3 * b[i]

out, a = np.zeros(1000, np.float32), np.ones(1000, np.float32)
start = time.perf_counter()
triad(out, a, a)
print(time.perf_counter() - start)
assert (out == 4).all()
"""

_LONG_KERNEL = """
import time, numpy as np, kernelabstractions as ka

def body(a, i):
    x, y = a[i], a[i + 1]
{statements}
    return x + y

@ka.kernel
def long(out, a):
    i = ka.index()
    out[i] = body(a, i)

@ka.kernel
def first(out):
    out[ka.index()] = 0

cpu, out, a = ka.backend("cpu"), np.zeros(64), np.linspace(0, 1, 1100)
first(cpu)(out, ndrange=1)
start = time.perf_counter()
long(cpu)(out, a, ndrange=len(out))
print(time.perf_counter() - start)
assert out[5] == body(a, 5)
"""
_STATEMENTS = (
    "x = x * 0.5 + a[i + {k}]",
    "y = y - x / {k}.5",
    "if y > x: y = y * 0.25 + {k}",
    "x = min(x, y) + 1",
)

_EXAMPLE = """
import contextlib, io, runpy, sys, time
from kernelcompiler.runtime.native import loading
from kernelcompiler import Dispatcher

def timed(function):
    def wrapper(*args, **options):
        global total
        before, start = total, time.perf_counter()
        result = function(*args, **options)
        total = before + time.perf_counter() - start
        return result
    return wrapper

total, sys.argv = 0, [{path!r}]
Dispatcher.find, loading.load = timed(Dispatcher.find), timed(loading.load)
with contextlib.redirect_stdout(io.StringIO()):
    runpy.run_path({path!r}, run_name="__main__")
print(total)
"""

_WHOLE_EXAMPLE = """
import contextlib, io, runpy, sys, time, numpy
start, sys.argv = time.perf_counter(), [{path!r}]
with contextlib.redirect_stdout(io.StringIO()):
    runpy.run_path({path!r}, run_name="__main__")
print(time.perf_counter() - start)
"""


def _long_kernel(count: int) -> str:
    lines = (f"    {_STATEMENTS[k % len(_STATEMENTS)].format(k=k)}" for k in range(count))
    return _LONG_KERNEL.format(statements="\n".join(lines))


def _cold_and_warm(script: str, bytecode: str, runs: int) -> tuple[float, float]:
    """The best times with an empty disk cache, and with the one that this leaves."""
    # Installed packages have their bytecode, so a checkout must too.
    env = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    pairs = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "script.py").write_text(script)
            command, env["KA_CACHE_DIR"] = [sys.executable, "script.py"], str(Path(folder, "cache"))
            pairs.append([float(subprocess.check_output(command, cwd=folder, env=env)) for _ in range(2)])
    cold, warm = map(min, zip(*pairs))
    return cold, warm


def study(peers: list[str]) -> str:
    scripts = {
        "first call of a small kernel": _FIRST_CALL.format(before=""),
        "the same, with the backend open": _FIRST_CALL.format(before='ka.backend("cpu")'),
        "a kernel of 100 statements": _long_kernel(100),
        "a kernel of 1,000 statements": _long_kernel(1000),
    }
    if examples := sorted(harness.ROOT.glob("examples/*.py"), key=lambda path: path.stat().st_size):
        name, path = examples[-1].name, str(examples[-1])
        scripts[f"compiling for `{name}`, pool and launcher too"] = _EXAMPLE.format(path=path)
        scripts[f"all of `{name}`, with imports and its run"] = _WHOLE_EXAMPLE.format(path=path)
    with tempfile.TemporaryDirectory() as temporary:
        bytecode = os.environ.get("PYTHONPYCACHEPREFIX", temporary)
        times = {
            "`import kernelabstractions`, after NumPy": (min(_cold_and_warm(_IMPORT, bytecode, 3)), None)
        }
        times |= {name: _cold_and_warm(script, bytecode, 2) for name, script in scripts.items()}
        if "numba" in peers and importlib.util.find_spec("numba"):
            times["first call in parallel Numba, once imported"] = (
                min(_cold_and_warm(_NUMBA, bytecode, 1)),
                None,
            )
    rows = [[name, figure(c, 1e3), figure(w, 1e3), figure(ratio(c, w))] for name, (c, w) in times.items()]
    return harness.table(["start-up, ms", "empty cache", "warm cache", "gain"], rows)
