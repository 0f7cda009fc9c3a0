"""Generates the Python function that checks a launch against guards and gathers its arguments."""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeAlias

import kernelinterface as ki

from ..signature import ABSENT, ARGS, EXACT, FUNCTION, GEOMETRY, Guard, Source, same
from ..signature.pins import Pinned, Watched

Arguments: TypeAlias = tuple[tuple[Any, ...], tuple[Any, ...]]
Matcher: TypeAlias = Callable[[Any, tuple[Any, ...], ki.Geometry], Arguments | None]

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "le": "<=", "and": "&"}


def make_matcher(guards: Sequence[Guard], arrays: Sequence[Source], numbers: Sequence[Source]) -> Matcher:
    """`match(function, args, geometry)` gives the values of `arrays` and `numbers`, or None."""
    writer = MatchWriter()
    for guard in guards:
        writer.lines.append(f"if not ({writer.condition(guard)}): return None")
    results = ["".join(f"{writer.source(source)}, " for source in group) for group in (arrays, numbers)]
    writer.lines.append(f"return ({results[0]}), ({results[1]})")
    body = "".join(f"        {line}\n" for line in writer.lines)
    # A name that has since been deleted is a miss: compiling again explains it.
    code = f"def match(function, args, geometry):\n    try:\n{body}    except MISSING:\n        return None\n"
    exec(code, writer.namespace)
    return writer.namespace["match"]


class MatchWriter:
    """Users' names and objects only ever enter the code through `namespace`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names = {FUNCTION: "function", ARGS: "args", GEOMETRY: "geometry"}
        self.namespace: dict[str, Any] = {
            "MISSING": (LookupError, AttributeError, ValueError, ArithmeticError),
            "FunctionType": FunctionType,
            "layout_of": ki.layout_of,
            "same": same,
        }

    def constant(self, thing: Any) -> str:
        if type(thing) is int:
            return f"({thing:#x})"
        name = f"c{len(self.namespace)}"
        self.namespace[name] = thing
        return name

    def pinned(self, pin: Pinned) -> str:
        return f"{self.constant(pin.reference)}()" if isinstance(pin, Watched) else self.constant(pin.object)

    def source(self, source: Source) -> str:
        if source not in self.names:
            if source.kind == "fixed":
                self.names[source] = self.pinned(source.key)
            else:
                expression = self._expression(source, [self.source(parent) for parent in source.parents])
                self.names[source] = f"s{len(self.names)}"
                self.lines.append(f"{self.names[source]} = {expression}")
        return self.names[source]

    def _expression(self, source: Source, parents: list[str]) -> str:
        key, parent = source.key, parents[0]
        match source.kind:
            case "item":
                return f"{parent}[{key}]"
            case "attribute" if key in ("__globals__", "__dict__", "__code__"):
                return f"{parent}.{key}"
            case "attribute":
                return f"getattr({parent}, {self.constant(key)})"
            case "entry":
                return f"{parent}[{self.constant(key)}]"
            case "cell":
                return f"{parent}.__closure__[{key}].cell_contents"
            case "extent":
                return f"{parent}.shape[{key}]"
            case "stride":
                return f"{parent}.strides[{key[0]}] // {key[1]}"
            case "exact" if key in _OPERATORS:
                return f" {_OPERATORS[key]} ".join(parents)
            case "exact" if key in ("min", "max"):
                return f"{parent} if {parent} {'<' if key == 'min' else '>'} {parents[1]} else {parents[1]}"
        function = EXACT[key] if source.kind == "exact" else key.object
        return f"{self.constant(function)}({', '.join(parents)})"

    def condition(self, guard: Guard) -> str:
        if guard.kind == "is" and guard.source.kind == "entry" and guard.expected.object is ABSENT:
            return f"{self.constant(guard.source.key)} not in {self.source(guard.source.parents[0])}"
        name, expected = self.source(guard.source), guard.expected
        match guard.kind:
            case "is":
                return f"{name} is {self.pinned(expected)}" + " is not None" * isinstance(expected, Watched)
            case "shares":
                return f"{name} is {self.source(expected)}"
            case "type":
                return f"type({name}) is {self.pinned(expected)}"
            case "length":
                return f"len({name}) == {expected}"
            case "equals" if type(expected.object) is int:
                return f"type({name}) is int and {name} == {self.constant(expected.object)}"
            case "equals":
                value = self.constant(expected.object)
                return f"{name} is {value} or same({name}, {value})"
            case "between":
                return f"{expected[0]:#x} <= {name} <= {expected[1]:#x}"
            case "function":
                return f"type({name}) is FunctionType and {name}.__code__ is {self.pinned(expected)}"
        if expected.kind is not None:
            return f"{name}.kind is {self.constant(expected.kind)}"
        writeable = f" and {name}.flags.writeable" if expected.written else ""
        return f"layout_of({name}) == {self.constant(expected.layout)}{writeable}"
