"""What a program gives and writes. It takes only the front end, and pins no length for speed."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from ... import ir
from ...ir import templates
from ...signature import ARGS, ONE_ITEM, Example, Guard, Source
from .. import cache
from ..dispatch import MAX_VERSIONS
from ..history import History
from ..lock import compile_lock, compiling
from ..plans import Matcher
from ..stored import Lookup
from . import lengths
from .captures import CaptureReader, Captures
from .placeholders import Recheck, placeholders, position_of

_STRUCTURES = "tuple", "list", "instance", "struct"
_EXAMPLE_LENGTH = 1024


class _AlwaysChanging(Counter[Source]):
    def __missing__(self, source: Source) -> int:
        return MAX_VERSIONS

    def get(self, source: Source, default: Any = None) -> int:
        return self[source]


class Outliner:
    """The translations of one function's code."""

    def __init__(self, backend: Any, options: ki.Options) -> None:
        self._backend, self._options, self._history = backend, options, History()
        self._history.changing = _AlwaysChanging()
        self._known: tuple[_Translation, ...] = ()

    def outline(self, function: Any, args: tuple[Any, ...], example_of: Callable[[Any], Any]) -> "Outline":
        def example(arg: Any) -> Any:
            if isinstance(arg, ki.ArraySpec):
                return ki.ArraySpec(tuple(map(example, arg.shape)), arg.dtype)
            return (
                (example_of(arg) or _EXAMPLE_LENGTH * (example_of(arg) is None)) if _is_symbol(arg) else arg
            )

        given = placeholders(self._backend, [*map(example, args)])
        found = next((each for each in self._known if each.matcher.match(function, given, ONE_ITEM)), None)
        with contextlib.closing(Example(function, given, ONE_ITEM)) as example_call:
            if found is None:
                with compile_lock:
                    found = compiling(lambda: self._translate(example_call))
                    self._known = found, *self._known[: MAX_VERSIONS - 1]
            return Outline(found, function, args, given, example_call.__getitem__)

    def _translate(self, example: Example) -> "_Translation":
        lookup = Lookup(self._backend, example, self._history, self._options, "outline")
        if not (found := lookup.find()):
            from ... import front

            program = front.translate_program(example, self._backend, self._options, self._history.changing)
            lookup.add(found := [program])
        return _Translation(found[0], [*example.guards.values()], example[ARGS])


def _is_symbol(arg: Any) -> bool:
    return not isinstance(arg, ki.ArraySpec) and lengths.is_symbol(arg)


class _Translation:
    def __init__(self, program: ir.Kernel, guards: list[Guard], args: tuple[Any, ...]) -> None:
        self.body, self.guards, self.matcher = program.body, guards, Matcher(guards)
        self.result = next((node for node in ir.walk(self.body) if isinstance(node, ir.Result)), None)
        slots = [*_shape_slots(self.result.template)] if self.result else []
        roots = [self.result.args[slot] for slot in slots] if self.result else []
        self.of_lengths = lengths.needed(self.body, roots)
        # Those in loops are left to the run, since they could take as long as that.
        checks = [node for node in _outside_loops(self.body) if isinstance(node, ir.Check)]
        self.of_checks = self.of_lengths | lengths.needed(self.body, checks)
        if any(node.effects.repeats for node in self.of_checks - self.of_lengths):
            self.of_checks = self.of_lengths
        written = {position_of(b.source): b.name for b in ir.written_buffers(program) if b.source}
        if None in written:
            raise ValueError(
                f"an operator cannot write `{written[None]}`, which it captures: make it an argument"
            )
        self.written: tuple[int, ...] = tuple(sorted(written))  # type: ignore[arg-type]
        sources = [param.source for param in ir.params(program)]
        sources += [buffer.source for buffer in ir.buffers(program) if buffer.source]
        self.recheck, self.reader = Recheck(args, guards, ()), CaptureReader(guards, sources)
        code = [node for node in ir.walk(self.body) if node in self.of_lengths]
        numbers = {node: number for number, node in enumerate(code)}

        def operand(arg: ir.Value) -> object:
            return numbers.get(
                arg, arg.value if isinstance(arg, ir.Const) else _path(getattr(arg, "source", None))
            )

        self.code = [(getattr(node, "op", node.opcode), *map(operand, node.args)) for node in code]
        self.code.append(tuple(map(operand, roots)))


def _path(source: Source | None) -> object:
    if source is None or source.kind in ("fixed", "call"):
        return str(source)
    return source.kind, source.key, *map(_path, source.parents)


def _outside_loops(block: ir.Block) -> Iterator[ir.Node]:
    for node in block:
        yield node
        for inner in () if node.effects.repeats else node.blocks:
            yield from _outside_loops(inner)


def _shape_slots(template: ir.Template, is_shape: bool = False) -> Iterator[int]:
    match template:
        case ("slot", int(slot)) if is_shape:
            yield slot
        case ("dense" | "strided", _, shape, *_):
            yield from _shape_slots(shape, True)
        case (_, *parts):
            for part in parts:
                yield from _shape_slots(part, is_shape)


class Outline:
    """A `ki.Outline`."""

    def __init__(
        self,
        translation: _Translation,
        function: Any,
        args: tuple[Any, ...],
        given: tuple[Any, ...],
        concrete: Callable[[Source], Any],
    ) -> None:
        has_symbols = any(_is_symbol(n) for arg in args for n in getattr(arg, "shape", [arg]))
        for guard in translation.guards if has_symbols else ():
            lengths.hold(guard, args, concrete)
        nodes = translation.of_lengths if has_symbols else translation.of_checks
        known = lengths.Evaluation(translation.body, nodes, lambda at: lengths.symbolic(at, args, concrete))
        if (node := translation.result) is None:
            raise ki.CompileError("this function always raises, so its result has no shape")
        self._translation, self._types = translation, list[object]()
        self._objects: list[Any] = [*node.buffers, *node.sources]
        self._numbers = [known[arg] for arg in node.args]
        self.result, self.written = self._part(node.template), translation.written
        self.rule = cache.digest([self._types, self.written, translation.code]).hex()
        self._function, self._given = function, given

    def holds(self, numbers: Sequence[Any]) -> bool:
        return self._translation.recheck.test(self._function, self._given, numbers) is not None

    def captures(self) -> Captures:
        return Captures(self._translation.reader, self._function)

    def reached(self, positions: Sequence[int]) -> set[int]:
        from .influence import reached

        body = self._translation.body
        arrays = {b: position_of(b.source) for node in ir.walk(body) for b in node.buffers_used}
        found = reached(body, {buffer for buffer, position in arrays.items() if position in positions})
        return {position for buffer, position in arrays.items() if buffer in found and position is not None}

    def _part(self, template: ir.Template) -> Any:
        match template:
            case ("dense", ("buffer", int(k)), shape):
                return self._array(shape, self._objects[k].element.dtype)
            case ("strided", dtype, shape, _):
                return self._array(shape, templates.evaluate(dtype))
            case ("buffer", int(k)) if (position := position_of(self._objects[k])) is not None:
                self._types.append(position)
                return position
            case (form, *parts) if form in _STRUCTURES:
                return templates.FORMS[form](*map(self._part, parts))
            case ("first assigned", *_):
                raise TypeError(
                    "an operator must give arrays of the same number, dtypes and axes on every path"
                )
            case ("buffer", _):
                raise TypeError("an operator cannot return an array that it captures: return its copy()")
        return templates.evaluate(template, [0] * len(self._numbers))

    def _array(self, shape: ir.Template, dtype: np.dtype[Any]) -> ki.ArraySpec:
        spec = ki.ArraySpec(templates.evaluate(shape, self._numbers), dtype)
        self._types.append((dtype.name, [part if type(part) is int else None for part in shape[1:]]))  # type: ignore[index]
        return spec
