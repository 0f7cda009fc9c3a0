"""Checks and prints, as branches and as plain stores to the report buffer that `lowered.reports` lays out."""

from collections.abc import Sequence

from ... import ir
from ...lowered import Device, reports
from ...lowered.arguments import REPORTS, TICKET
from .state import SimtState


def branch_on_checks(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """Make each `Check` an `Unlikely` exit, and put the item's ids ahead of each error's values."""
    kernel = _CheckBrancher(len(kernel.extents), kernel.team).kernel(kernel)
    state.sites = ir.sites(kernel)
    return kernel


def write_reports(kernel: ir.Kernel, sites: list[ir.Site], device: Device) -> ir.Kernel:
    """Replace each `Report` that `branch_on_checks` left."""
    return _ReportWriter(sites, device.bell).kernel(kernel) if sites else kernel


class _CheckBrancher(ir.Rewriter):
    def __init__(self, rank: int, team: int) -> None:
        super().__init__()
        self.shift = team.bit_length() - 1
        self._ids = [
            ir.Id(ir.IdKind.GLOBAL, axis) if axis < rank else ir.const(ir.I64, 0) for axis in range(3)
        ]

    @property
    def ids(self) -> list[ir.Value]:
        return [self.builder.op("shr", self._ids[0], self.shift), *self._ids[1:]]

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        if isinstance(node, ir.Check):
            condition, *values = self.values(node.args)
            with builder.when(builder.op("not", condition), ir.Unlikely):
                builder.emit(ir.Report(node.site, (*self.ids, *values)))
                builder.emit(ir.Return())
            return None
        if isinstance(node, ir.Report) and node.site.error is not None:
            return builder.emit(ir.Report(node.site, (*self.ids, *self.values(node.args))))
        if node.effects.fails:
            ir.refuse(node, "branch-on-checks")
        return self.copy(node)


class _ReportWriter(ir.Rewriter):
    def __init__(self, sites: list[ir.Site], bell: bool) -> None:
        super().__init__()
        self.bell = bell
        self.numbers = {site: number for number, site in enumerate(sites)}

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Report):
            return self.copy(node)
        write = self._print if node.site.error is None else self._error
        write(self.numbers[node.site], self.values(node.args))
        return None

    def _error(self, site: int, values: Sequence[ir.Value]) -> None:
        builder = self.builder
        with builder.when(builder.op("eq", self._atomic("swap", reports.FAILED, 1), 0), ir.Unlikely):
            if self.bell:
                bell = builder.emit(ir.Load(REPORTS, ir.const(ir.I32, 2 * reports.BELL), ir.I64))
                builder.emit(ir.Store(REPORTS, bell, ir.const(ir.U32, 1)))
            self._record(ir.const(ir.I32, reports.ERROR), site, values)

    def _print(self, site: int, values: Sequence[ir.Value]) -> None:
        builder, length = self.builder, 1 + len(values)
        # Stopping once the log is full keeps the counter from wrapping.
        with builder.when(builder.op("eq", self._atomic("load", reports.LOST), 0)):
            used = builder.cast(self._atomic("add", reports.USED, length), ir.I32)
            at = builder.op("add", used, reports.LOG_START)
            with builder.when(builder.op("le", used, reports.LOG_WORDS - length)) as fits:
                self._record(at, site, values)
            with builder.inside(fits.blocks[1]):
                self._atomic("store", reports.LOST, 1)
                with builder.when(builder.op("lt", used, reports.LOG_WORDS)):
                    builder.emit(ir.Store(REPORTS, builder.op("mul", at, 2), ir.const(ir.U64, reports.END)))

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
