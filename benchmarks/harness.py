"""What all benchmarks share: timing, separate processes, tables, and writing to the docs."""

import importlib
import json
import math
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "performance.md"


def best_time(run: Callable[[], object], seconds: float = 0.3, runs: int = 3) -> float:
    """The least time of at least `runs` calls that fill `seconds`. `run` must wait for its work."""
    best, deadline = math.inf, time.perf_counter() + seconds
    while runs > 0 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        best, runs = min(best, time.perf_counter() - start), runs - 1
    return best


def call_time(statement: str, names: dict[str, Any], calls: int = 2000) -> float:
    """The time of a statement that takes microseconds, with no function call around it."""
    timer = timeit.Timer(statement, globals=names)
    return best_time(lambda: timer.timeit(calls), seconds=0.5, runs=15) / calls


def isolated(function: Callable[..., Any], *args: Any, env: Mapping[str, str] | None = None) -> Any:
    """`function(*args)` in a new process, so that peers share no threads. The values must suit JSON."""
    module = getattr(sys.modules[function.__module__].__spec__, "name", function.__module__)
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        request = json.dumps([module, function.__name__, args, str(result)])
        command = [sys.executable, "-m", __spec__.name, request]
        subprocess.run(command, check=True, cwd=ROOT, env={**os.environ, **(env or {})})
        return json.loads(result.read_text())


def caches_in(folder: str) -> dict[str, str]:
    """The environment that moves our disk cache, the drivers' and CuPy's into a folder."""
    variables = "KA_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "CUPY_CACHE_DIR"
    return {variable: f"{folder}/{variable}" for variable in variables}


def geometric_mean(ratios: Iterable[float | None]) -> float | None:
    known = [ratio for ratio in ratios if ratio is not None]
    return statistics.geometric_mean(known) if known else None


def ratio(peer: float | None, ours: float | None) -> float | None:
    """How many times as fast as the peer we are."""
    return peer / ours if peer and ours else None


def figure(number: float | None, scale: float = 1) -> str:
    """About three digits, or a dash for what was not measured."""
    if number is None:
        return "-"
    number *= scale
    return f"{number:,.{2 if number < 10 else 1 if number < 100 else 0}f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown that also lines up in a terminal. All columns but the first are right-aligned."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * (width - 1) + ("-:"[k > 0]) for k, width in enumerate(widths)])
    cells = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def processor() -> str:
    """This machine's processor and Python, for a caption."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.machine()}, Python {platform.python_version()}"


def publish(name: str, text: str, page: Path = PAGE) -> None:
    """Put `text` between the page's `<!-- name -->` and `<!-- /name -->`, which are added if need be."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    old = page.read_text("utf-8") if page.exists() else ""
    before, found, rest = old.partition(opening)
    before, after = (before, rest.partition(closing)[2]) if found else (old + "\n", "\n")
    page.write_text(f"{before}{opening}\n{text}\n{closing}{after}", "utf-8")


def _serve(module: str, name: str, args: list[Any], result: str) -> None:
    Path(result).write_text(json.dumps(getattr(importlib.import_module(module), name)(*args)))


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
