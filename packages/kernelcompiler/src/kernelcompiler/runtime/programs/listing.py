"""A plan in the user's terms."""

import linecache
from collections.abc import Iterator

import kernelinterface as ki

from ... import ir


def listing(plan: ir.Kernel, backend: ki.Backend) -> str:
    count = sum(isinstance(node, ir.Launch | ir.HostCall) for node in ir.walk(plan.body))
    head = f"{plan.name} on {backend.name}: {count} step{'s' * (count != 1)}"
    return "\n".join([head, *_block(plan.body, 1, not backend.capabilities.host_arrays)])


def _block(block: ir.Block, depth: int, waits: bool) -> Iterator[str]:
    has_waited = False
    for node in block:
        inner = [[*_block(nested, depth + (not isinstance(node, ir.Scope)), waits)] for nested in node.blocks]
        if isinstance(node, ir.Scope):
            yield from inner[0]
        elif any(inner):
            yield _line(depth, "repeat" if node.effects.repeats else "branch", node)
            yield from inner[0]
            yield from ["  " * depth + "otherwise", *inner[1]] if inner[1:] and inner[1] else ()
        elif isinstance(node, ir.Load) and waits and not has_waited:
            yield _line(depth, "wait for a number", node)
        elif what := _step(node):
            yield _line(depth, what, node)
        has_waited = isinstance(node, ir.Load) or (has_waited and not isinstance(node, ir.Launch))


def _step(node: ir.Node) -> str | None:
    match node:
        case ir.Launch(step=step) if step.naming:
            return f"launch {step.kernel.name}"
        case ir.Launch(step=step):
            is_serial = isinstance(step.kernel.extents[0], ir.Const)
            names = dict.fromkeys(b.name for b in node.written if not b.name.startswith("<"))
            folds = any(buffer.name == ir.TOTALS for buffer in node.written)
            kind = "serial step" if is_serial else "parallel reduction" if folds else "parallel step"
            return kind + f", writing {', '.join(names)}" * bool(names)
        case ir.HostCall():
            return f"call {node.name} from Python"
        case ir.Allocate() if node.buffer.name not in (ir.CELLS, ir.TOTALS):
            return f"allocate {node.subject}"
    return None


def _line(depth: int, what: str, node: ir.Node) -> str:
    if (at := node.position) is None:
        return "  " * depth + what
    return f"{'  ' * depth}{what}, at line {at.line}: {linecache.getline(at.file, at.line).strip()}".rstrip(
        ": "
    )
