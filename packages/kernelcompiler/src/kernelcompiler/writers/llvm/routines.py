"""The functions of `Kernel.routines`, for any number of lanes. Each is written when it is first called."""

from collections.abc import Sequence

from ... import ir
from .operations import apply
from .text import Function, Module, Operand, constant, type_name


class Routines:
    def __init__(self, module: Module, kernel: ir.Kernel) -> None:
        self._module = module
        self._texts = {(op, type): (text, position) for op, type, text, position in kernel.routines}
        self._written: dict[tuple[str, int], tuple[str, str]] = {}

    def call(self, code: Function, op: str, type: ir.Type, args: Sequence[Operand]) -> Operand:
        """The call is pure, so that a sine and a cosine can share one."""
        (text, position), lanes = self._texts[op, args[0].type], args[0].lanes
        if (text, lanes) not in self._written:
            name = f"@routine.{op}.{len(self._written)}"
            self._written[text, lanes] = name, _write(self._module, name, ir.parse(text).body, args)
        name, returns = self._written[text, lanes]
        results = code.compute(f"call {returns} {name}({', '.join(map(str, args))})")
        return code.value(type, lanes, f"extractvalue {returns} {results}, {position}")


def _write(module: Module, name: str, body: ir.Block, args: Sequence[Operand]) -> str:
    """Gives the type that it returns."""
    lanes = args[0].lanes
    parameters = [Operand(arg.type, lanes, f"%operand{k}") for k, arg in enumerate(args)]
    stores = [node for node in body if isinstance(node, ir.Store)]
    returns = f"{{{', '.join(type_name(store.type, lanes) for store in stores)}}}"
    head = f"internal {returns} {name}({', '.join(map(str, parameters))})"
    code = module.function(f"{head} noinline nounwind willreturn memory(none)")
    writer = _MaskedWriter(code, parameters)
    writer.block([node for node in body if node not in stores], constant(ir.BOOL, True, lanes))
    results = "poison"
    for k, store in enumerate(stores):
        results = code.assign(f"insertvalue {returns} {results}, {writer.operand(store.args[1])}, {k}")
    code.terminate(f"ret {returns} {results}")
    return returns


class _MaskedWriter:
    """The code is pure, so only assignments need heed which lanes are active."""

    def __init__(self, code: Function, parameters: Sequence[Operand]) -> None:
        self.code, self.parameters, self.lanes = code, parameters, parameters[0].lanes
        self.operands: dict[ir.Node, Operand] = {}
        self.slots: dict[object, str] = {}
        """Of each variable, and of the lanes that have got to the end of each construct."""

    def operand(self, value: ir.Value) -> Operand:
        is_constant = isinstance(value, ir.Const)
        return constant(value.type, value.value, self.lanes) if is_constant else self.operands[value]  # type: ignore[attr-defined]

    def block(self, block: ir.Block, active: Operand) -> Operand:
        """Gives the lanes that get to its end."""
        for node in block:
            args = [*map(self.operand, node.args)]
            match node:
                case ir.Op():
                    self.operands[node] = apply(self.code, node.op, node.type, args)
                case ir.Load():
                    self.operands[node] = self.parameters[int(args[0].number or 0)]
                case ir.Read():
                    self.operands[node] = self._get(node.var, node.type)
                case ir.Assign():
                    self._set(node.var, args[0], active)
                case ir.Leave():
                    self._set(node.target, self._truth(True), active)
                    return self._truth(False)
                case ir.If() | ir.Scope() | ir.Loop():
                    self._set(node, self._truth(False), self._truth(True))
                    self._construct(node, args, active)
                    active = self._get(node, ir.BOOL) if ir.summarise([node]).left - {node} else active
                case _:
                    ir.refuse(node, "the writer of routines")
        return active

    def _construct(self, node: ir.Node, args: list[Operand], active: Operand) -> None:
        code = self.code
        if isinstance(node, ir.If):
            for block, taken in zip(node.blocks, (args[0], apply(code, "not", ir.BOOL, args))):
                takers = apply(code, "and", ir.BOOL, [active, taken])
                with code.when(self._any(takers) if block else constant(ir.BOOL, True)):
                    self._set(node, self._truth(True), self.block(block, takers))
        elif isinstance(node, ir.Scope):
            self._set(node, self._truth(True), self.block(node.blocks[0], active))
        else:
            top, after = code.new_label("top"), code.new_label("after")
            self._set(top, active, self._truth(True))
            code.start(top)
            self._set(top, staying := self.block(node.blocks[0], self._get(top, ir.BOOL)), self._truth(True))
            code.branch(self._any(staying), top, after)
            code.start(after)

    def _truth(self, truth: bool) -> Operand:
        return constant(ir.BOOL, truth, self.lanes)

    def _any(self, mask: Operand) -> Operand:
        if not self.lanes:
            return mask
        bits = self.code.assign(f"bitcast {mask} to i{self.lanes}")
        return self.code.value(ir.BOOL, 0, f"icmp ne i{self.lanes} {bits}, 0")

    def _slot(self, owner: object, type: ir.Type) -> str:
        if owner not in self.slots:
            self.slots[owner] = self.code.slot(type_name(type, self.lanes))
            self.code.slots.append(f"store {constant(type, 0, self.lanes)}, ptr {self.slots[owner]}")
        return self.slots[owner]

    def _get(self, owner: object, type: ir.Type) -> Operand:
        return self.code.load(type, self.lanes, self._slot(owner, type))

    def _set(self, owner: object, value: Operand, active: Operand) -> None:
        if not active.number:
            value = apply(self.code, "select", value.type, [active, value, self._get(owner, value.type)])
        self.code.store(value, self._slot(owner, value.type))
