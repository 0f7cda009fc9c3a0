"""Checks, prints and returns, as branches and as plain stores to the queue's report buffer.

The buffer starts with three U32 flags and counters. The rest is U64 words: the first error, the bell's
place, then a log of prints. A record starts with its launch's ticket and its site's number, in the
two halves of one word.
"""

from collections.abc import Sequence

from ... import ir
from .arguments import REPORTS, TICKET
from .nodes import unlikely

FAILED, USED, LOST = range(3)
ERROR = 2
"""The record's first word, then the item's three ids, then the site's values."""
BELL = ERROR + 4 + ir.MAX_SITE_VALUES
"""For `ring_bell`: how many U32 lie from the buffer's start to a word in the host's memory."""
LOG_START = BELL + 1
LOG_WORDS = 1 << 22
WORDS = LOG_START + LOG_WORDS
"""A kernel that does not print needs only those before the log."""
END = ir.U64.max
"""Stands where a record did not fit."""


def branch_on_checks(kernel: ir.Kernel) -> ir.Kernel:
    """Make each `Check` an `Unlikely` exit, and put the item's ids ahead of each error's values."""
    return _Checks(len(kernel.extents)).kernel(kernel)


def write_reports(kernel: ir.Kernel, sites: list[ir.Site]) -> ir.Kernel:
    """Replace each `Report` that `branch_on_checks` left."""
    return _Reports(sites).kernel(kernel) if sites else kernel


def ring_bell(kernel: ir.Kernel) -> ir.Kernel:
    """For a device with one address space: the first item to fail also tells the host, which need not ask.

    The buffer itself cannot be the host's, where each failing item's atomic takes a microsecond.
    """
    return _Bell().kernel(kernel) if REPORTS in ir.buffers(kernel) else kernel


class _Bell(ir.Rewriter):
    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Store) and node.buffer is REPORTS:
            if isinstance(offset := node.args[0], ir.Const) and offset.value == 2 * ERROR:
                bell = self.builder.emit(ir.Load(REPORTS, ir.const(ir.I32, 2 * BELL), ir.I64))
                self.builder.emit(ir.Store(REPORTS, bell, ir.const(ir.U32, 1)))
        return self.copy(node)


class _Checks(ir.Rewriter):
    def __init__(self, rank: int) -> None:
        super().__init__()
        self.ids = [
            ir.Id(ir.IdKind.GLOBAL, axis) if axis < rank else ir.const(ir.I64, 0) for axis in range(3)
        ]

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        if isinstance(node, ir.Check):
            condition, *values = self.values(node.args)
            with unlikely(builder, builder.op("not", condition)):
                builder.emit(ir.Report(node.site, (*self.ids, *values)))
                builder.emit(ir.Return())
            return None
        if isinstance(node, ir.Report) and node.site.error is not None:
            return builder.emit(ir.Report(node.site, (*self.ids, *self.values(node.args))))
        return self.copy(node)


class _Reports(ir.Rewriter):
    def __init__(self, sites: list[ir.Site]) -> None:
        super().__init__()
        self.numbers = {site: number for number, site in enumerate(sites)}

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Report):
            return self.copy(node)
        write = self._print if node.site.error is None else self._error
        write(self.numbers[node.site], self.values(node.args))
        return None

    def _error(self, site: int, values: Sequence[ir.Value]) -> None:
        builder = self.builder
        with unlikely(builder, builder.op("eq", self._atomic("swap", FAILED, 1), 0)):
            self._record(ir.const(ir.I32, ERROR), site, values)

    def _print(self, site: int, values: Sequence[ir.Value]) -> None:
        builder, length = self.builder, 1 + len(values)
        # Stopping once the log is full keeps the counter from wrapping.
        with builder.when(builder.op("eq", self._atomic("load", LOST), 0)):
            used = builder.cast(self._atomic("add", USED, length), ir.I32)
            at = builder.op("add", used, LOG_START)
            with builder.when(builder.op("le", used, LOG_WORDS - length)) as fits:
                self._record(at, site, values)
            with builder.inside(fits.blocks[1]):
                self._atomic("store", LOST, 1)
                with builder.when(builder.op("lt", used, LOG_WORDS)):
                    builder.emit(ir.Store(REPORTS, builder.op("mul", at, 2), ir.const(ir.U64, END)))

    def _atomic(self, op: str, offset: int, *operands: int) -> ir.Value:
        numbers = [ir.const(ir.U32, operand) for operand in operands]
        return self.builder.emit(ir.Atomic(op, REPORTS, ir.const(ir.I32, offset), numbers, ir.U32))

    def _record(self, word: ir.Value, site: int, values: Sequence[ir.Value]) -> None:
        """Narrow values fill only the low half of their word, which is all that the host reads of it."""
        builder = self.builder
        start = builder.op("mul", word, 2)
        builder.emit(ir.Store(REPORTS, start, ir.const(ir.U32, site)))
        builder.emit(ir.Store(REPORTS, builder.op("add", start, 1), TICKET))
        for position, value in enumerate(values, 1):
            bits = builder.bitcast(value, ir.U64 if value.type.size == 8 else ir.U32)
            builder.emit(ir.Store(REPORTS, builder.op("add", start, 2 * position), bits))
