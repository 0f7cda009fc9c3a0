"""An adjoint's loop computes its factors again. On a CPU, a costly one is better loaded from a temporary."""

from ... import ir
from .code import substitute


def reuse_rows(block: ir.Block) -> None:
    """In place."""
    stored: dict[object, tuple[ir.Buffer, set[ir.Buffer]]] = {}
    """By a value's key: the temporary that has it, and all buffers that must stay as they are."""
    numbers: dict[object, int] = {}
    for node in block:
        for nested in node.blocks:
            reuse_rows(nested)
        written = ir.summarise([node]).written
        stored = {key: found for key, found in stored.items() if written.isdisjoint(found[1])}
        if not isinstance(node, ir.Each):
            continue
        body, keys = node.blocks[0], _keys(node, numbers)
        for position, value in enumerate(body):
            if getattr(value, "op", "") in ir.ops.MATH and (found := stored.get(keys.get(value))):
                body[position] = load = ir.Load(found[0], node, found[0].element)
                load.position = value.position
                substitute(body, {value: load})  # type: ignore[dict-item]
        match [each for each in ir.walk(body) if not each.effects.only_reads]:
            case [ir.Store(args=(at, value)) as store] if at is node and store in body and value in keys:
                read = ir.summarise(body).read
                is_own = all(buffer.is_temporary for buffer in (store.buffer, *read))
                if is_own and store.buffer not in read and store.type is store.buffer.element:
                    stored[keys[value]] = store.buffer, {store.buffer, *read}


def _keys(loop: ir.Each, numbers: dict[object, int]) -> dict[ir.Node, int]:
    """Value numbering. Two loops' values get one number if they are computed alike in each trip."""
    keys: dict[ir.Node, int] = {loop: numbers.setdefault(loop.args[1], len(numbers))}
    inside = set(ir.walk([loop]))
    for node in loop.blocks[0]:
        if isinstance(node, ir.Op | ir.Load) and all(arg in keys or arg not in inside for arg in node.args):
            what = node.op if isinstance(node, ir.Op) else node.buffer
            key = what, node.type, *(keys.get(arg, arg) for arg in node.args)
            keys[node] = numbers.setdefault(key, len(numbers))
    return keys
