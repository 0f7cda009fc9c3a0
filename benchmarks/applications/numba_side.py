"""Numba's version of a kernel: the same body in a `prange` loop, with what Numba's experts add by hand.

Scratch arrays are made once for each thread, helpers are inlined, and their arrays are not reference-counted.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numba
import numpy as np

import kernelabstractions as ka

_OPTIONS = {"error_model": "numpy"}


def twin(kernel: ka.Kernel, privatise: Sequence[str] = (), serial: bool = False) -> Callable[..., None]:
    """It takes the lengths of the range, then the arguments. Threads add to float64 copies of `privatise`."""
    function = kernel.function
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    index, *body = (node for node in definition.body if not isinstance(node, ast.Expr))
    names = [name.id for name in ast.walk(index.targets[0]) if isinstance(name, ast.Name)]
    scratch = [node for node in body if "ka.private(" in ast.unparse(node)]
    parameters = ", ".join(argument.arg for argument in definition.args.args)
    lengths = ", ".join(f"length{axis}" for axis in range(len(names)))

    lines = [f"def share(start, stop, {lengths}, {parameters}):"]
    lines += (f" {ast.unparse(node).replace('ka.private', 'np.empty')}" for node in scratch)
    for axis, name in enumerate(names):
        # The `max` tells LLVM that no index is negative.
        ends = f"length{axis}" if axis else "max(start, 0), stop"
        lines.append(f"{' ' * axis} for {name} in range({ends}):")
    lines += (
        textwrap.indent(ast.unparse(node), " " * (len(names) + 1)) for node in body if node not in scratch
    )

    lines += (f"def whole({lengths}, {parameters}):", f" threads = {1 if serial else 'get_num_threads()'}")
    lines += (f" {name}_copies = np.zeros((np.int64(threads),) + {name}.shape)" for name in privatise)
    given = (f"{a.arg}_copies[thread]" if a.arg in privatise else a.arg for a in definition.args.args)
    lines.append(" for thread in prange(threads):")
    lines.append("  first = np.int64(thread) * length0")
    lines.append(f"  share(first // threads, (first + length0) // threads, {lengths}, {', '.join(given)})")
    lines += (f" for thread in range(threads): {name} += {name}_copies[thread]" for name in privatise)

    scope = _scope(function) | {"prange": numba.prange, "get_num_threads": numba.get_num_threads}
    exec("\n".join(lines), scope)
    scope["share"] = numba.njit(**_OPTIONS, **({} if scratch else {"_nrt": False}))(scope["share"])
    return numba.njit(parallel=not serial, **_OPTIONS)(scope["whole"])


def _scope(function: FunctionType) -> dict[str, Any]:
    """The module's names, with its helpers compiled."""
    scope = dict(function.__globals__) | {"np": np}
    for name, value in function.__globals__.items():
        if isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            scope[name] = numba.njit(forceinline=True, _nrt=False, **_OPTIONS)(
                FunctionType(value.__code__, scope)
            )
    return scope
