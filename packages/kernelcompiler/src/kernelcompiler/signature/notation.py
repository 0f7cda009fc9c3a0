"""A lossless text form for sources, guards and other plain data, in the syntax of Python's expressions.

    s1 = args[0] @ 'a'                          a source, and its label where that is not the usual one
    s2 = exact('add', s1.shape[0], 1)           any source is `kind(key, *parents)`
    s3 = call(named('math:gcd'), s2, 6)         what every process has, by its name
    o1 = host('__main__.Point')                 a user's object, which only a launch can bring
    Guard('type', args[1], pin(o1))

Lines like the first four are *definitions*. They keep what is shared from being written twice.
"""

import ast
import builtins
import dataclasses
import functools
import keyword
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

import kernelinterface as ki

from .names import name_of, named
from .pins import Pinned, is_fixed, pin
from .sources import ARGS, FUNCTION, GEOMETRY, Source, SourceKind, fixed


@dataclasses.dataclass(eq=False)
class Unbound:
    """Stands for a user's object, in text that was parsed without it."""

    name: str


def _structure(cls: type, itemsize: int, aligned: bool, *fields: Any) -> np.dtype[Any]:
    keys = "names", "formats", "offsets", "titles"
    parts: Any = {key: [field[k] for field in fields] for k, key in enumerate(keys)}
    return np.dtype((cls, np.dtype(parts | {"itemsize": itemsize, "aligned": aligned})))


DEFINITION = re.compile(r"([so]\d+) = (.*)")
_ROOTS = {str(root): root for root in (FUNCTION, ARGS, GEOMETRY)}
_RESERVED = {"shape", *keyword.kwlist}
_CONSTRUCTORS: dict[str, Any] = {
    **{cls.__name__: cls for cls in (float, complex, set, frozenset, slice, range)},
    "dtype": ki.as_dtype,
    "dtypes": ki.dtypes,
    "structure": _structure,
    "host": Unbound,
    "scalar": lambda dtype, data: np.frombuffer(bytes.fromhex(data), ki.as_dtype(dtype))[0],
    "named": named,
    "pin": pin,
}


@functools.lru_cache(maxsize=None, typed=True)
def _dtype_name(dtype: np.dtype[Any]) -> str:
    """Two of C's types may share a name, as `long` and `long long` do."""
    return str(dtype) if dtype.kind not in "iu" or np.dtype(dtype.name).type is dtype.type else dtype.char


def is_record(cls: Any) -> bool:
    """Whether it is a NamedTuple or a dataclass that every process has."""
    return (
        isinstance(cls, type) and (hasattr(cls, "_fields") or dataclasses.is_dataclass(cls)) and is_fixed(cls)
    )


def _usual_label(kind: str, key: Any, parents: Sequence[Source]) -> str:
    match kind:
        case "fixed":
            return fixed(key.object).label
        case "item":
            return f"{parents[0]}[{key}]"
        case "attribute":
            return f"{parents[0]}.{key}"
        case "extent":
            return f"{parents[0]}.shape[{key}]"
        case "stride":
            return f"{parents[0]}.strides[{key[0]}]"
        case "call":
            return str(parents[0])
    return str(key)


class Printer:
    """`names` gives short names to classes, such as "Guard" to `Guard`."""

    def __init__(self, names: Mapping[str, Any] = {}) -> None:
        self.definitions: list[str] = []
        """The lines that a `Parser` must be given before what `write` has returned."""
        self.objects: list[Any] = []
        """The users' objects o1, o2 and so on."""
        self.numbers: dict[int, int] = {}
        """Their places in `objects`, by their ids."""
        self._known: dict[int, tuple[str, Any]] = {id(thing): (name, thing) for name, thing in names.items()}
        self._sources: dict[str, str] = {}

    def write(self, thing: Any) -> str:
        """One line."""
        cls = type(thing)
        if thing is None or cls in (bool, str, bytes) or (cls is float and math.isfinite(thing)):
            return repr(thing)
        if cls is int:
            return repr(thing) if thing.bit_length() <= 64 else hex(thing)
        if id(thing) in self._known:
            return self._known[id(thing)][0]
        if cls is tuple:
            return f"({self._each(thing)}{',' * (len(thing) == 1)})"
        if cls is Source:
            return self._known.setdefault(id(thing), (self._source(thing), thing))[0]
        if isinstance(thing, Pinned):
            return f"pin({self.write(thing.object)})"
        if name := name_of(thing):
            return self.name(name, thing)
        return self.value(thing) or self.opaque(thing)

    def name(self, name: str, thing: Any) -> str:
        short = name.removeprefix("builtins:")
        return short if short.endswith("Error") and short.isidentifier() else f"named({name!r})"

    def number(self, thing: Any) -> str:
        self.numbers[id(thing)] = len(self.objects)
        self.objects.append(thing)
        self._known[id(thing)] = (name := f"o{len(self.objects)}"), thing
        return name

    def opaque(self, thing: Any) -> str:
        name = self.number(thing)
        self.definitions.append(f"{name} = host({self.describe(thing)})")
        return name

    def describe(self, thing: Any) -> str:
        """Of an object that is no plain data and has no name."""
        if isinstance(thing, Unbound):
            return repr(thing.name)
        shown = thing if hasattr(thing, "__qualname__") else type(thing)
        return repr(
            f"{'' if shown is thing else 'a '}{getattr(shown, '__module__', '')}.{shown.__qualname__}"
        )

    def _each(self, things: Iterable[Any]) -> str:
        return ", ".join(map(self.write, things))

    def value(self, thing: Any) -> str | None:
        """None if it is no plain data."""
        cls = type(thing)
        if cls is float:  # An infinity, or a NaN with its bits.
            return f"float({self.write(np.float64(thing) if math.isnan(thing) else repr(thing))})"
        if cls is complex:
            return f"complex({self._each((thing.real, thing.imag))})"
        if cls in (slice, range):
            return f"{cls.__name__}({self._each((thing.start, thing.stop, thing.step))})"
        if cls is list:
            return f"[{self._each(thing)}]"
        if cls in (set, frozenset, type(ki.ALL_TYPES)):
            members = ", ".join(sorted(map(self.write, thing)))
            return f"{cls.__name__}([{members}])" if cls in (set, frozenset) else f"dtypes({members})"
        if isinstance(thing, np.dtype):
            return self._dtype(thing)
        if (ki.is_number(thing) or isinstance(thing, np.bool_)) and is_fixed(cls):
            return f"scalar({_dtype_name(thing.dtype)!r}, {thing.tobytes().hex()!r})"
        if cls is Unbound or not is_record(cls):
            return None
        if isinstance(thing, tuple):
            return f"{self.write(cls)}({self._each(thing)})"
        fields = (field.name for field in dataclasses.fields(thing) if field.init)
        return (
            f"{self.write(cls)}({', '.join(f'{name}={self.write(getattr(thing, name))}' for name in fields)})"
        )

    def _dtype(self, dtype: np.dtype[Any]) -> str:
        """Its repr can lose a structure's alignment."""
        if dtype.fields is None:
            return f"dtype({self.write(dtype.subdtype or _dtype_name(dtype))})"
        fields = tuple((name, *dtype.fields[name], None)[:4] for name in dtype.names or ())
        return f"structure({self._each((dtype.type, dtype.itemsize, dtype.isalignedstruct, *fields))})"

    def _source(self, source: Source) -> str:
        kind, key, parents = source.kind, source.key, source.parents
        if kind in _ROOTS:
            return kind
        is_path = True
        if kind == "item":
            text = f"{self.write(parents[0])}[{key}]"
        elif kind == "extent":
            text = f"{self.write(parents[0])}.shape[{key}]"
        elif kind == "attribute" and re.fullmatch(r"[a-zA-Z_]\w*", key, re.ASCII) and key not in _RESERVED:
            text = f"{self.write(parents[0])}.{key}"
        else:
            given = [self.write(key.object if isinstance(key, Pinned) else key), *map(self.write, parents)]
            given[1:] = (re.sub(r"^fixed\((-?\d+)\)$", r"\1", parent) for parent in given[1:])
            text, is_path = f"{kind}({', '.join(given)})", not parents
        if source.label != _usual_label(kind, key, parents):
            text, is_path = f"{text} @ {source.label!r}", False
        if not is_path and text not in self._sources:
            self._sources[text] = f"s{len(self._sources) + 1}"
            self.definitions.append(f"{self._sources[text]} = {text}")
        return self._sources.get(text, text)


class Parser:
    """Reads what a `Printer` with the same `names` wrote. It runs no code but the making of plain data."""

    def __init__(self, names: Mapping[str, Any] = {}, objects: Sequence[Any] = ()) -> None:
        self._names: dict[str, Any] = {**names, **_ROOTS}
        self._objects = objects
        self._pins: dict[str, Pinned] = {}

    def define(self, line: str) -> None:
        if not (found := DEFINITION.fullmatch(line.strip())):
            raise ValueError(f"expected a definition such as `s1 = args[0]`, not {line!r}")
        name, thing = found[1], self.read(found[2])
        is_given = name[0] == "o" and 0 < int(name[1:]) <= len(self._objects)
        self._names[name] = self._objects[int(name[1:]) - 1] if is_given else thing

    def read(self, text: str) -> Any:
        try:
            return self._evaluate(ast.parse(text.strip(), mode="eval").body)
        except (SyntaxError, TypeError, LookupError, AttributeError, ImportError) as error:
            raise ValueError(f"cannot read {text!r}: {error}") from None

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name) if name in self._names:
                return self._names[name]
            case ast.Name(id=name) if name.endswith("Error"):
                return getattr(builtins, name)
            case ast.Name(id=name):
                raise ValueError(f"`{name}` is not defined")
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return (tuple if isinstance(node, ast.Tuple) else list)(map(self._evaluate, items))
            case ast.BinOp(left=source, op=ast.MatMult(), right=ast.Constant(value=str(label))):
                return dataclasses.replace(self._as_source(source), label=label)
            case ast.Subscript(value=ast.Attribute(value=array, attr="shape"), slice=axis):
                return self._source("extent", axis, array)
            case ast.Subscript(value=parent, slice=index):
                return self._source("item", index, parent)
            case ast.Attribute(value=parent, attr=name):
                return self._as_source(parent).attribute(name)
            case ast.Call(func=ast.Name(id=kind), args=given) if kind in get_args(SourceKind):
                return self._source(kind, *given)
            case ast.Call(func=callee, args=given, keywords=keywords):
                make = self._constructor(callee)
                return make(
                    *map(self._evaluate, given), **{str(k.arg): self._evaluate(k.value) for k in keywords}
                )
        return ast.literal_eval(node)

    def _constructor(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name) and (make := _CONSTRUCTORS.get(node.id)):
            return make
        if not is_record(cls := self._evaluate(node)):
            raise ValueError(f"`{ast.unparse(node)}` is no class of plain data")
        return cls

    def _as_source(self, node: ast.expr) -> Source:
        thing = self._evaluate(node)
        if type(thing) is int:
            return self._source("fixed", node)
        if not isinstance(thing, Source):
            raise ValueError(f"`{ast.unparse(node)}` is no source")
        return thing

    def _source(self, kind: Any, key_node: ast.expr, *parent_nodes: ast.expr) -> Source:
        key, parents = self._evaluate(key_node), tuple(map(self._as_source, parent_nodes))
        if kind in ("fixed", "call"):  # Pins compare by identity, so equal texts must share one.
            key = self._pins.setdefault(
                kind + ast.dump(key_node), pin(key) if kind == "fixed" else Pinned(key)
            )
        return Source(kind, parents, key, _usual_label(kind, key, parents))
