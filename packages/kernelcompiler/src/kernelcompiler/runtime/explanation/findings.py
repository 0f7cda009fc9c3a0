"""What can slow a kernel on any device."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import kernelinterface as ki

from ... import ir
from ...lowered.arguments import REPORTS
from ...passes.remarks import Remark
from ...signature import Source
from .accesses import Patterns
from .places import Place, encloses, places

_VOUCH = "If you are sure of it, pass inbounds=True."
_CHECKS: dict[type[BaseException], tuple[str, str]] = {
    IndexError: (
        "the index in {} is checked",
        "Those in inner loops matter most. An index that follows from ka.index() or a range's counter alone "
        f"can be proved, or tested ahead of its loop. {_VOUCH}",
    ),
    OverflowError: (
        "{} is checked for overflow",
        f"Python's ints must fit in 64 bits. Mask the result, or use a NumPy integer, which wraps. {_VOUCH}",
    ),
    ZeroDivisionError: (
        "the divisor in {} is checked for zero",
        "Divide by a number that is the same for the whole launch, or in a NumPy type.",
    ),
    ki.RaceError: (
        "{} is checked as it is stored, in case another item has changed the element",
        "Write it as one update, such as a[k] += v. If items never meet there, pass disjoint=True.",
    ),
    ki.BarrierError: (
        "{} is checked for items that do not reach it",
        "Keep it out of branches and loops that differ between a group's items.",
    ),
}
_ATOMIC = (
    "If items never meet there, write a plain update and pass disjoint=True. Otherwise add up in a variable "
    "first, or let each item collect what is its own."
)
_FLOAT64 = (
    "Convert with np.float32 first. It comes from a float64 array or NumPy scalar, a NumPy integer of 32 or "
    "64 bits, or Python's numbers alone, as in i / n. It halves a CPU's lanes, and slows most GPUs far more."
)
_PRIVATE = (
    "Registers cannot be indexed. Keep the array small, and index it only with constants, or in loops of "
    "ka.unroll."
)
_IRREGULAR = (
    "Number the data so that neighbouring items use nearby elements, and keep what an item needs in one row."
)


class Survey:
    """What is known of a launch, beyond its program."""

    def __init__(
        self,
        item: ir.Kernel,
        value_of: Callable[[Source], Any],
        geometry: ki.Geometry,
        backend: Any,
        remarks: Iterable[Remark],
    ) -> None:
        self.item, self.value_of, self.geometry, self.backend = item, value_of, geometry, backend
        """`item` is what the shared passes give, in which accesses are still as the user wrote them."""
        self.remarks = list(remarks)
        self.places = list(places(item.body))
        self.patterns = Patterns(item, value_of)

    def accesses(self, space: ir.Space) -> Iterator[tuple[Place, ir.Access]]:
        for place in self.places:
            if isinstance(node := place.node, ir.Access) and node.buffer.space is space:
                yield place, node


def in_any(survey: Survey, kernel: ir.Kernel) -> Iterator[Remark]:
    """For a backend that says nothing of its own. `kernel` is the final IR, here and below."""
    if survey.backend.target.optimize:
        yield from private_arrays(survey, kernel)
    else:
        text = "this backend interprets the kernel as it is written. For speed, ask the one that will run it"
        yield Remark(None, "mapping", text)
    yield from checks(survey, failures_in(kernel))
    yield from atomics(survey, kernel)
    yield from doubles(survey)
    yield from irregular_accesses(survey)


def failures_in(kernel: ir.Kernel) -> Iterator[tuple[Place, ir.Site]]:
    sites = ((place, getattr(place.node, "site", None)) for place in places(kernel.body))
    return ((place, site) for place, site in sites if site and site.raises and site.position)


def checks(survey: Survey, failures: Iterable[tuple[Place, ir.Site]]) -> Iterator[Remark]:
    """A pass that moves a check says so itself, and then the copy that it falls back on is left out."""
    moved = {remark.position for remark in survey.remarks if remark.topic == "check"}
    shown = set()
    for place, site in sorted(
        failures, key=lambda each: (not each[0].in_loop(each[1].position), -len(each[0].loops))
    ):
        error = site.error or Exception
        otherwise = f"{{}} may raise {error.__name__}", ""
        text, advice = next((_CHECKS[cls] for cls in _CHECKS if issubclass(error, cls)), otherwise)
        if site.position not in moved and (site.position, text) not in shown:
            shown.add((site.position, text))
            yield Remark(site.position, "check", text + place.in_loop(site.position), advice)


def atomics(survey: Survey, kernel: ir.Kernel, has_local: bool = True) -> Iterator[Remark]:
    """Passes give those that they move any position, so the final IR only says which remain."""
    final = [(place, place.node) for place in places(kernel.body) if isinstance(place.node, ir.Atomic)]
    final = [(place, node) for place, node in final if node.buffer is not REPORTS and node.op != "load"]
    names, positions = {node.buffer.name for _, node in final}, {node.position for _, node in final}
    retried = {node.position for place, node in final if node.op == "cas" and not place.is_rare}
    for space in (ir.Space.GLOBAL, ir.Space.LOCAL)[: 1 + has_local]:
        for place, node in survey.accesses(space):
            is_atomic = isinstance(node, ir.Atomic) or node.position in positions
            if is_atomic and node.effects.writes and node.buffer.name in names:
                how = " by compare-and-swap" * (node.position in retried)
                text = f"{{}} changes `{node.buffer.name}` atomically{how}{place.in_loop()}"
                yield Remark(node.position, "atomic", text, _ATOMIC)


def doubles(survey: Survey) -> Iterator[Remark]:
    """In a kernel that has narrower floats, and stores no float64."""
    written = ir.written_buffers(survey.item)
    dtypes = {b: survey.value_of(b.source).dtype for b in ir.buffers(survey.item) if b.source}
    has_narrow = any(dtype.char in "eEfF" for dtype in dtypes.values())
    if not has_narrow or any(dtype.char in "dD" for buffer, dtype in dtypes.items() if buffer in written):
        return
    work, open_positions = {}, set()
    for place in survey.places:
        node = place.node
        given = [arg for arg in node.args if arg.type is ir.F64 and not isinstance(arg, ir.Const)]
        if given and isinstance(node, ir.Op) and node.op != "cast" and not survey.patterns.is_fixed(node):
            work[node.position] = place
        for arg in given:
            if arg.position != node.position:
                open_positions |= {arg.position, node.position}
    # A math function that works in float64 inside, for accuracy, is not the user's to change.
    found = [position for position in work if position and position in open_positions]
    for position in [outer for outer in found if not any(encloses(outer, inner) for inner in found)]:
        text = f"{{}} is computed in float64{work[position].in_loop()}"
        yield Remark(position, "float64", text, _FLOAT64)


def irregular_accesses(survey: Survey, axis: int = 0) -> Iterator[Remark]:
    """Neighbouring items follow each other along `axis`."""
    for place, node in survey.accesses(ir.Space.GLOBAL):
        if not isinstance(node, ir.Atomic) and survey.patterns.depends_on_data(node, axis):
            topic, verb = ("gather", "read") if isinstance(node, ir.Load) else ("scatter", "write")
            text = f"in {{}}, data decide where neighbouring items {verb}{place.in_loop()}"
            yield Remark(node.position, topic, text, _IRREGULAR)


def private_arrays(survey: Survey, kernel: ir.Kernel) -> Iterator[Remark]:
    """Each is shown where it is first indexed by a variable."""
    final = (node for node in ir.walk(kernel.body) if isinstance(node, ir.Access))
    left = {(node.buffer.name, node.position) for node in final if node.buffer.space is ir.Space.PRIVATE}
    shown: set[ir.Buffer] = set()
    accesses = [
        node for _, node in survey.accesses(ir.Space.PRIVATE) if (node.buffer.name, node.position) in left
    ]
    for node in sorted(
        accesses, key=lambda node: (isinstance(node.args[0], ir.Const), isinstance(node, ir.Store))
    ):
        if (buffer := node.buffer) not in shown and not buffer.is_temporary:
            shown.add(buffer)
            size = buffer.length * buffer.element.size
            text = f"the array in {{}}, of {size:,} bytes for each item, is kept in memory"
            yield Remark(node.position, "private", text, _PRIVATE)
