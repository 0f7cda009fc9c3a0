"""Makes random float64 functions to differentiate. fuzz_derivatives.py runs them.

A case is Python text: helpers, kernels, a function `f` and the dict CASE. A parameter's name gives its type.
Every function is called well inside its domain, and values stay small, so that finite differences are sharp.
"""

import ast
import re

from fuzz_derivative_arrays import InKernel, Program
from fuzz_derivative_launches import Launches
from fuzz_derivative_rows import Rows
from fuzz_derivative_scalars import SHAPES


def generate_rows(stream):
    return generate(stream, [Rows])


def generate(stream, writers=(InKernel, Program, Launches)):
    writer = stream.choice(writers)(stream)
    definitions, body = writer.function()
    words = set(re.findall(r"\w+", "\n".join(body)))
    names = [name for name in [*SHAPES, "s", "t", "k", "idx"] if name in words]
    if "s" not in names and writer.chance(0.1):  # Its gradient is zero.
        names.append("s")
    floats = [name for name in names if name not in ("k", "idx")]
    case = {"function": "f", "sort": writer.sort, **writer.sizes, "result": writer.result}
    case["varied"] = [name for name in floats if writer.chance(0.8)] or floats
    if writer.sort != "kernel" and case["varied"] == ["s"]:
        case["varied"] = floats  # Captured arrays do not choose a program's backend.
    case["checks"] = ["forward", "reverse"]
    case["reverse"] = writer.pick("vjp", "grad", "value_and_grad") if writer.result == ("",) else "vjp"
    if case["reverse"] != "vjp":
        case["checks"] += [writer.pick("jvp_of_grad", "grad_of_grad")] * writer.chance(0.2)
        if writer.sort != "kernel" and writer.chance(0.4 if writer.has_time_loop else 0.05):
            case["checks"].append("memory")
            case["states"], case["trips"] = writer.pick(1, 4, 8, 16, 40), writer.pick(7, 9, 18)
    case["seed"] = stream.randrange(1000)
    case["checks"] += ["repeat"] * (writer.sort != "kernel" and case["seed"] % 2)
    return "\n".join([*definitions, f"def f({', '.join(names)}):", *body, "", f"CASE = {case}", ""])


def ends(text):
    """Whether each `while` still counts its trips, which shrinking can undo."""
    loops = [ast.unparse(node) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.While)]
    return all(re.match(r"while (w\d+) < (k|\d+)( and .*)?:\n +\1 \+= 1\b", loop) for loop in loops)
