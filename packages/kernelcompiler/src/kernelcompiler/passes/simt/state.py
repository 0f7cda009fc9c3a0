"""What the passes of this pipeline know about the launch, and what they decide for it."""

import functools
from dataclasses import dataclass, field

from kernelinterface import Capabilities

from ... import ir
from ...ir.launch_bounds import LaunchBounds, as_source
from ...lowered import Device, Heap, ThreadTiling
from ...signature import Facts
from .geometry import AUTOMATIC, LONG, product
from .tuning import Tuner

_LONG_LOOP = 256
BUSY = 512
"""The threads for each compute unit, up to which a load's wait shows."""


@dataclass
class SimtState:
    source: ir.Kernel
    """As the passes for one item's code get it."""
    facts: Facts
    device: Device
    capabilities: Capabilities

    # As in `Lowered`
    sites: list[ir.Site] = field(default_factory=list)
    read_only: frozenset[ir.Buffer] = frozenset()
    aligned: frozenset[ir.Buffer] = frozenset()
    multiples: dict[ir.Param, int] = field(default_factory=dict)
    no_wrap: frozenset[ir.Node] = frozenset()
    tiling: ThreadTiling = ThreadTiling()
    max_registers: int | None = None
    sub_group_size: int | None = None
    serial: bool = False
    split: bool = False
    heap: Heap | None = None

    gathered: set[ir.Buffer] = field(default_factory=set)
    """The arrays whose atomic operations a pass has rearranged already."""
    _tuner: Tuner | None = None

    @property
    def decisions(self) -> dict[str, object]:
        """For a dump."""
        buffers = {"read_only": self.read_only, "aligned": self.aligned}
        found = {name: sorted(buffer.name for buffer in chosen) for name, chosen in buffers.items()}
        others = {
            "tiling": self.tiling.group and self.tiling,
            "no_wrap": len(self.no_wrap),
            "max_registers": self.max_registers,
            "serial": self.serial,
            "split": self.split,
        }
        return {name: value for name, value in (found | others).items() if value}

    def tuner(self, kernel: ir.Kernel) -> Tuner:
        """Passes that leave the kernel as it is share one."""
        if self._tuner is None or self._tuner.kernel is not kernel:
            self._tuner = Tuner(kernel, self.facts, self.device)
        return self._tuner

    def has_items(self, count: int) -> bool:
        return self.facts.at_least(
            product("extents", len(self.source.extents)), -(-count // self.source.team)
        )

    @property
    def large(self) -> int:
        """The items from which several to a thread still leave a GPU enough threads."""
        return self.device.large_launch * self.capabilities.compute_units

    @functools.cached_property
    def repays_guards(self) -> bool:
        """Whether it is a GPU's launch, and long enough to be worth slower guards and more code."""
        return self.device.gpu and self.has_items(self.large // self._weight)

    @functools.cached_property
    def is_tunable(self) -> bool:
        """Whether the items may be grouped at will, and that may pay."""
        if self.source.group is not None:
            return False
        if not self.device.gpu:
            weight = 1 if self.device.vectorises_loops else self._weight
            if not (len(self.source.extents) > 1 or weight > 1) or not self.has_items(LONG // weight):
                return False
        return self.facts.at_least(AUTOMATIC, 1)

    @functools.cached_property
    def is_sparse(self) -> bool:
        """Whether its threads take long, and are too few to hide each other's waits."""
        source = self.source
        loops = [node for node in ir.walk(source.body) if type(node) is ir.For] if self.device.gpu else []
        busy = BUSY * self.capabilities.compute_units
        if source.team > 1:  # Each trip takes a whole row.
            is_long = any(ir.summarise(loop.blocks[0]).effects.convergent for loop in loops)
            return is_long and not self.has_items(2 * busy + 1)
        bounds = LaunchBounds(self.facts, {}, lambda axis: None)
        stops = [stop for loop in loops if (stop := as_source(bounds.known(loop.args[1])))]
        if source.group or not stops or self.has_items(busy + 1):
            return False
        return any(self.facts.at_least(stop, _LONG_LOOP) for stop in stops)

    @property
    def _weight(self) -> int:
        """A guess at how many plain items' time one of this kernel's takes."""
        if self.is_sparse and self.source.team == 1:
            return _LONG_LOOP
        return 32 if self.source.group or ir.summarise(self.source.body).effects.repeats else 1
