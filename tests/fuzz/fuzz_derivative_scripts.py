"""Turns a case of fuzz_derivative_programs.py into a script that needs nothing of the fuzzer.

The fuzzer runs these very scripts, so one that it prints fails as the case did.
"""

import ast

from fuzz_derivative_scalars import SHAPES

_COPIED = ("y", "p", "B")
"""A function in a kernel may write to these, so each item copies them."""

_IMPORTS = """\
import functools
import math
import operator
from unittest import mock

import numpy as np

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler.passes.programs import sizes
from kernelcompiler.runtime.stored import Lookup
"""

_COMMON = '''
def draw(seed, *shape):
    return np.random.default_rng(seed).uniform(-1.5, 1.5, shape or None)

def moved(x, h, v):
    if v is None:
        return x
    return tuple(moved(a, h, b) for a, b in zip(x, v)) if isinstance(x, tuple) else x + h * v

def put(value, move):
    if isinstance(value, tuple):
        return tuple(put(part, move) for part in value)
    return move(value.copy()) if isinstance(value, np.ndarray) else value

def to_device(value):
    return put(value, lambda array: ka.asarray(backend, array))

def dot(a, b):
    if isinstance(a, tuple):
        return sum(dot(a[k], b[k]) for k in range(len(a)))
    return np.sum(a * b)

class Skipped(Exception):
    pass

def agree(what, found, wanted, tolerance):
    assert np.shape(found) == np.shape(wanted), f"{what}: shape {np.shape(found)}, not {np.shape(wanted)}"
    errors = np.abs(np.ravel(found - wanted))
    k = errors.argmax()
    assert errors[k] <= tolerance, f"{what}: {np.ravel(found)[k]} at {k}, not {np.ravel(wanted)[k]}"

def differences(function):
    """The slope at 0, and its tolerance."""
    middle, slopes, bends = function(0.0), [], []
    for h in (2e-6, 5e-7):
        above, below = function(h), function(-h)
        slopes.append((above - below) / (2 * h))
        bends.append((above - 2 * middle + below) / h**2)
    tolerance = 1e-6 * (1 + abs(slopes[0]).max()) + 1e-8 * abs(middle).max()
    # At a kink that is very near, the steps agree on the mean slope, but not on the curvature.
    doubt = abs(slopes[0] - slopes[1]).max() + h * abs(bends[0] - bends[1]).max()
    if not doubt <= tolerance:
        raise Skipped("kink" if np.isfinite(doubt) else "not finite")
    return slopes[0], 10 * tolerance

def require_calm():
    """Where a step changes much, as under cos(1e16), so does rounding."""
    for wanted, nearby in zip(run(plain)[:2], run(plain, 2e-6)[:2]):
        if not abs(nearby - wanted).max() <= 1e-3 * (1 + abs(wanted).max()):
            raise Skipped("jump" if np.isfinite(wanted + nearby).all() else "not finite")

def same_as_plain(mode, parts=(0, 1)):
    require_calm()
    for k in parts:
        wanted, nearby = run(plain)[k], run(plain, 2e-6)[k]
        # Rounding grows as a step does.
        tolerance = 1e-10 * (1 + abs(wanted).max()) + 1e-4 * abs(nearby - wanted).max()
        agree(("wrong result", "wrong writes to arguments")[k], run(mode)[k], wanted, tolerance)

def check_plain():
    run(plain)

def check_forward_values():
    same_as_plain(forward)

def check_forward():
    agree("jvp against differences", run(forward)[2], *differences(lambda h: run(plain, h)[0]))

def check_reverse():
    slope, tolerance = differences(lambda h: np.vdot(run(plain, h)[0], flat(W)))
    agree("gradient against differences", np.vdot(run(reverse)[2], flat(V)), slope, tolerance)

def check_identity():
    require_calm()
    backward, onward = run(reverse)[2] * flat(V), run(forward)[2] * flat(W)
    tolerance = 1e-8 * (1 + abs(backward).sum() + abs(onward).sum())
    agree("reverse against forward", backward.sum(), onward.sum(), tolerance)

def check_jvp_of_grad():
    same_as_plain(jvp_of_grad, [1])
    agree("jvp of grad", run(jvp_of_grad)[2], *differences(lambda h: run(reverse, h)[2]))

def check_grad_of_grad():
    same_as_plain(grad_of_grad, [1])
    agree("grad of grad", run(grad_of_grad)[2], *differences(lambda h: run(reverse, h)[2]))

def check_repeat():
    require_calm()
    found, wanted = run(repeat)[2], run(reverse)[2]
    agree("gradient of a repeat", found, wanted, 1e-8 * (1 + abs(wanted).max()))

def check_memory():
    try:
        found, wanted = run(frugal)[2], run(reverse)[2]
    except MemoryError:
        raise Skipped("MemoryError") from None
    same_as_plain(frugal, [1])
    agree("gradient with little memory", found, wanted, 1e-8 * (1 + abs(wanted).max()))
'''

_ON_HOST = '''
def flat(value):
    if isinstance(value, tuple):
        return np.concatenate([np.zeros(0), *map(flat, value)])
    return np.ravel(ka.to_numpy(value) if isinstance(value, ka.DeviceArray) else value)

@functools.cache
def run(mode, h=0.0):
    """The result, the arguments afterwards and the derivative, at X + h V."""
    args = {placed}
    result, derivative = mode(args, to_device(V), to_device(W))
    return flat(result), flat(args), flat(derivative)
'''

_IN_KERNEL = '''
def item(value, i):
    return tuple(item(part, i) for part in value) if isinstance(value, tuple) else value[i]

def pack(row, value, k=0):
    if isinstance(value, tuple):
        for part in value:
            k = pack(row, part, k)
        return k
    if isinstance(value, np.ndarray):
        row[k : k + value.size] = value.ravel()
        return k + value.size
    row[k] = value
    return k + 1

def flat(value):
    out = np.zeros(({items}, {width}))
    for i in range(len(out)):
        pack(out[i], item(value, i))
    return out

def one(mode, out, x, v, w, i):
    {names} = item(x, i)
    args = {copied}
    result, derivative = mode(args, item(v, i), item(w, i))
    pack(out[0, i], result)
    pack(out[1, i], {written})
    pack(out[2, i], derivative)

@ka.kernel
def each(mode, out, x, v, w):
    one(mode, out, x, v, w, ka.index())

@functools.cache
def run(mode, h=0.0):
    """Each item's result, arguments afterwards and derivative, at X + h V. Python makes the plain call."""
    out, x = np.zeros((3, {items}, {width})), moved(X, h, {steps})
    if mode is plain:
        for i in range({items}):
            one(mode, out, x, V, W, i)
        return out
    out = to_device(out)
    each(backend)(mode, out, *to_device((x, V, W)), ndrange={items})
    return ka.to_numpy(out)
'''

_MODES = """
def plain(args, v, w):
    return {plain}(*args), ()

def forward(args, v, w):
    {names} = args
    return ka.jvp({closed}, ({varied}), v)

def reverse(args, v, w):
    {reverse}

def check_reverse_values():
    same_as_plain(reverse{parts})

def jvp_of_grad(args, v, w):
    {names} = args
    return ka.jvp(ka.grad({closed}, {every}), ({varied}), v)

def along({names} v):
    return dot(ka.grad(f, {argnums})({names}), v)

def grad_of_grad(args, v, w):
    return (), ka.grad(along, {argnums})(*args, v)

@ka.program
def backward({names} w):
    return ki.pull_back(lambda *chosen: ki.repeatable({closed}, chosen, True), ({varied}), None)[1](w)

def repeat(args, v, w):
    return (), backward(*args, w)

def frugal(args, v, w):
    return (), ka.grad(f, {argnums}, memory={memory})(*args)
"""

_LOWERED = """\
# Short arrays get the launches of long ones, and stored plans are ignored.
with mock.patch.object(sizes, "_HEAVY", 16), mock.patch.object(Lookup, "_root", return_value=None):
    """


class Script:
    def __init__(self, text, backend, is_compiled=True):
        *definitions, settings = ast.parse(text).body
        self.case = case = ast.literal_eval(settings.value)
        self.names = [argument.arg for argument in definitions[-1].args.args]
        self.varied = [name for name in self.names if name in case["varied"]]
        self.in_kernel = case["sort"] == "kernel"
        # An interpreter takes too long over large arrays.
        self.is_lowered = not is_compiled and case["n"] > 100
        if self.is_lowered:
            case.update({"n": 66, "m": 2} if case["m"] < 10 else {"n": 17, "m": 4})
        own = "\n".join(text.splitlines()[: definitions[-1].end_lineno])
        parts = _IMPORTS, f"backend = {backend}", own, self._data(), self._modes(), self._runner(), _COMMON
        self._source = "\n\n".join(parts)
        self.checks = ["plain", "forward_values", "reverse_values", "identity", *case["checks"]]

    def text(self, checks, is_run=True):
        """With only the definitions that these checks need."""
        calls = "\n".join(f"check_{check}()" for check in checks)
        ending = _LOWERED + calls.replace("\n", "\n    ") if self.is_lowered else calls
        lines, blocks = self._source.splitlines(), {}
        for node in ast.parse(self._source).body:
            start = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            blocks[_defined(node)] = node, "\n".join(lines[start - 1 : node.end_lineno])
        needed, waiting = set(), _names(ast.parse(ending))
        while waiting := (waiting - needed) & blocks.keys():
            needed |= waiting
            waiting = set().union(*(_names(blocks[name][0]) for name in waiting))
        kept = [block for name, block in blocks.items() if name in needed]
        imports = [text for node, text in kept if isinstance(node, ast.Import | ast.ImportFrom)]
        # `draw` is called as the script loads.
        rest = sorted((text for _, text in kept[len(imports) :]), key=lambda t: not t.startswith("def draw"))
        return "\n\n".join(["\n".join(imports), *rest, *[ending] * is_run]) + "\n"

    def _shape(self, axes):
        return [self.case[key] for key in ["items"] * self.in_kernel + [*axes]]

    def _draw(self, seed, axes):
        return f"draw({', '.join(map(str, [self.case['seed'] * 100 + seed, *self._shape(axes)]))})"

    def _value(self, name, seed=0):
        seed += [*SHAPES, "s", "t", "", "k", "idx"].index(name)
        if name == "t":
            return f"({self._draw(seed, '')}, {self._draw(seed + 1, 'm')})"
        if name == "k" and not self.in_kernel:
            return str(self.case["trips"])
        if name in ("k", "idx"):
            stop, axes = (self.case["trips"] + 1, "") if name == "k" else (self.case["n"], "n")
            return f"np.random.default_rng({self.case['seed']}).integers({stop}, size={self._shape(axes)})"
        return self._draw(seed, SHAPES.get(name, ""))

    def _data(self):
        weights = [self._draw(40 + k, axes) for k, axes in enumerate(self.case["result"])]
        if self.case["reverse"] != "vjp":
            weights = [f"np.ones({self.case['items']})" if self.in_kernel else "1.0"]
        return (
            f"X = ({_listed(map(self._value, self.names))})\n"
            f"V = ({_listed(self._value(name, 20) for name in self.varied)})\n"
            f"W = {', '.join(weights)}"
        )

    def _modes(self):
        case, names, varied = self.case, _listed(self.names), _listed(self.varied)
        argnums = tuple(map(self.names.index, self.varied))
        closed = "f" if names == varied else f"lambda {varied[:-1]}: f({names[:-1]})"
        made = f"ka.{case['reverse']}(f, {argnums if len(argnums) > 1 else argnums[0]})"
        # On the host it is made once, as it is called at several points.
        gradient = made if self.in_kernel else "gradient"
        reverse = [f"return {'(), ' * (case['reverse'] == 'grad')}{gradient}(*args)"]
        if case["reverse"] == "vjp":
            reverse = [f"{names} = args", f"result, pullback = ka.vjp({closed}, {varied[:-1]})"]
            reverse += ["pullback(w)"] * (case["seed"] % 4 == 0) + ["return result, pullback(w)"]
        size = case["n"] * (case["m"] if {"A", "B"} & set(self.names) else 1)
        return f"gradient = {made}\nprogram = ka.program(f)\n" + _MODES.format(
            plain="program" if case["sort"] == "launches" else "f",
            names=names,
            varied=varied,
            closed=closed,
            argnums=argnums,
            every=tuple(range(len(argnums))),
            reverse="\n    ".join(reverse),
            parts=", [1]" * (case["reverse"] == "grad"),
            memory=8 * size * case.get("states", 0),
        )

    def _runner(self):
        steps = [f"V[{self.varied.index(name)}]" if name in self.varied else "None" for name in self.names]
        steps = f"({_listed(steps)})"
        if not self.in_kernel:
            placed = f"to_device(moved(X, h, {steps}))"
            if self.case["sort"] == "arrays":
                placed = f"put(moved(X, h, {steps}), np.array) if mode is plain else {placed}"
            return _ON_HOST.format(placed=placed)
        written = [f"args[{k}]" for k, name in enumerate(self.names) if name in _COPIED]
        return _IN_KERNEL.format(
            items=self.case["items"],
            width=2 * (self.case["n"] + 3) * (self.case["m"] + 1),
            names=_listed(self.names),
            copied=_listed(name + ".copy()" * (name in _COPIED) for name in self.names),
            written=f"({_listed(written)})",
            steps=steps,
        )


def _listed(items):
    return " ".join(f"{item}," for item in items)


def _defined(node):
    if isinstance(node, ast.Import | ast.ImportFrom):
        return node.names[0].asname or node.names[0].name
    return node.targets[0].id if isinstance(node, ast.Assign) else node.name


def _names(tree):
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
