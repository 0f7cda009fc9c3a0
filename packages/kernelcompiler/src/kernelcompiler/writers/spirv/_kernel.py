"""The entry point: its interface, memory accesses and control flow."""

from collections.abc import Container

from ... import ir
from ...lowered import Lowered
from ..interface import Order, fields, read_only_handles
from ..names import Names, entry_point
from . import _grammar
from ._module import Instruction, Operand, SpirvModule, keyword, number, string
from ._operations import SpirvFunction

_STORAGE = {ir.Space.GLOBAL: "CrossWorkgroup", ir.Space.LOCAL: "Workgroup", ir.Space.PRIVATE: "Function"}
_BUILTINS = {
    ir.IdKind.GLOBAL: "GlobalInvocationId",
    ir.IdKind.LOCAL: "LocalInvocationId",
    ir.IdKind.GROUP: "WorkgroupId",
    ir.IdKind.SUB_GROUP: "SubgroupId",
    ir.IdKind.LANE: "SubgroupLocalInvocationId",
}
_ATOMICS = {"add": "IAdd", "swap": "Exchange", "cas": "CompareExchange"}
_BOTH_SPACES = _grammar.WORKGROUP_MEMORY | _grammar.CROSS_WORKGROUP_MEMORY
_WIDEST_SCALAR = 8


def write(
    lowered: Lowered, version: tuple[int, int], order: Order = "seq_cst", scalar: bool = False
) -> SpirvModule:
    """A module with one kernel. `scalar` asks a CPU's driver not to vectorise across items."""
    exact = lowered.no_wrap if version >= (1, 4) else ()
    return _SpirvWriter(lowered, SpirvModule(version), order, exact).finish(lowered.sub_group_size, scalar)


class _SpirvWriter:
    def __init__(
        self, lowered: Lowered, module: SpirvModule, order: Order, exact: Container[ir.Node]
    ) -> None:
        self.lowered, self.kernel, self.module, self.exact = lowered, lowered.kernel, module, exact
        self.semantics = _grammar.ORDERS[order] | _BOTH_SPACES
        self.function = SpirvFunction(module)
        self.names = Names()
        self.ids: dict[ir.Value | ir.Var | ir.Buffer, int] = {}
        self.interface: dict[object, int] = {}
        """The module's variables that the entry point must list."""
        self.exits: dict[ir.Node, int] = {}
        self.targets: set[int] = set()
        self.reachable = True

    def finish(self, sub_group_size: int | None, scalar: bool) -> SpirvModule:
        module, kernel = self.module, self.kernel
        parameters = self._parameters()
        self._prologue()
        self._block(kernel.body)
        self._terminate("Return")
        void, entry = module.declare("void", "TypeVoid"), module.new_id(entry_point(kernel.name))
        signature = module.declare("signature", "TypeFunction", void, *(p.type for p in parameters if p.type))
        module.code = [
            Instruction("Function", void, entry, (keyword("None"), signature)),
            *parameters,
            Instruction("Label", None, module.new_id("start"), ()),
            *self.function.variables,
            *self.function.body,
            Instruction("FunctionEnd", None, None, ()),
        ]
        self._describe(entry, sub_group_size, scalar)
        return module

    def _describe(self, entry: int, sub_group_size: int | None, scalar: bool) -> None:
        def add(op: str, *operands: Operand) -> None:
            self.module.header.append(Instruction(op, None, None, operands))

        add("MemoryModel", keyword("Physical64"), keyword("OpenCL"))
        add(
            "EntryPoint", keyword("Kernel"), entry, string(self.module.names[entry]), *self.interface.values()
        )
        if not self.kernel.fastmath:
            add("ExecutionMode", entry, keyword("ContractionOff"))
        if self.kernel.group:
            add("ExecutionMode", entry, keyword("LocalSize"), *map(number, self.kernel.group))
        if scalar:  # A driver leaves alone what its author is said to have vectorised.
            add("ExecutionMode", entry, keyword("VecTypeHint"), number(_grammar.FLOAT4))
        if sub_group_size:
            self.module.require("SubgroupDispatch")
            add("ExecutionMode", entry, keyword("SubgroupSize"), number(sub_group_size))
        if any(isinstance(node, ir.SubGroupBarrier) for node in ir.walk(self.kernel.body)):
            # As SYCL's modules say. Intel's runtime takes others for OpenCL 1.2, and widens the barrier.
            add("Source", keyword("OpenCL_CPP"), number(100000))

    def _parameters(self) -> list[Instruction]:
        """Declare the handles and the block, and unpack them."""
        module, arguments, members = self.module, self.lowered.arguments, fields(self.lowered)
        memory = module.pointer("CrossWorkgroup", module.scalar(ir.U8))
        handles = [module.new_id(f"memory{k}") for k in range(arguments.handles)]
        for position in sorted(read_only_handles(self.lowered)):
            self._attribute(handles[position], "NoAlias", "NoWrite")
        storage, block = "CrossWorkgroup" if arguments.indirect else "Function", module.new_id("arguments")
        struct = module.declare(
            "Arguments", "TypeStruct", *(module.scalar(member.type) for member in members)
        )
        self._attribute(block, *(("NoAlias", "NoWrite") if arguments.indirect else ("ByVal",)))
        value = self.function.value
        for position, (_, type, thing, hint) in enumerate(members):
            if thing is None:
                continue
            pointer = module.pointer(storage, module.scalar(type))
            result = value(
                "Load", type, value("InBoundsPtrAccessChain", pointer, block, *self._integers(0, position))
            )
            if isinstance(thing, ir.Buffer):
                start = value(
                    "InBoundsPtrAccessChain", memory, handles[arguments.buffers[thing].handle or 0], result
                )
                result = self._retyped(start, memory, self._pointer_type(thing, thing.element))
            self.ids[thing], module.names[result] = result, self._name(thing, hint)
        typed = [*((memory, handle) for handle in handles), (module.pointer(storage, struct), block)]
        return [Instruction("FunctionParameter", type, result, ()) for type, result in typed]

    def _attribute(self, parameter: int, *attributes: str) -> None:
        for attribute in attributes:
            self.module.decorate(parameter, "FuncParamAttr", keyword(attribute))

    def _prologue(self) -> None:
        """What must dominate every use."""
        for buffer in ir.buffers(self.kernel):
            if buffer.space is not ir.Space.GLOBAL:
                self._allocate(buffer)
        for leaf in dict.fromkeys(arg for node in ir.walk(self.kernel.body) for arg in node.args):
            if isinstance(leaf, ir.Id):
                self.ids[leaf] = self._load_id(leaf)

    def _name(self, thing: object, hint: str) -> str:
        return f"_{self.names.add(thing, hint)}"  # The module's own names never start like this.

    def _global_variable(self, storage: str, type: int, name: str) -> int:
        pointer, result = self.module.pointer(storage, type), self.module.new_id(name)
        self.module.globals.append(Instruction("Variable", pointer, result, (keyword(storage),)))
        return result

    def _load_id(self, leaf: ir.Id) -> int:
        module, name = self.module, _BUILTINS[leaf.kind]
        has_axes = leaf.kind not in (ir.IdKind.SUB_GROUP, ir.IdKind.LANE)
        type = module.vector(ir.U64, 3) if has_axes else module.scalar(ir.U32)
        if name not in self.interface:
            self.interface[name] = self._global_variable("Input", type, name)
            module.decorate(self.interface[name], "BuiltIn", keyword(name))
            module.decorate(self.interface[name], "Constant")
        value = self.function.value("Load", type, self.interface[name])
        if has_axes:
            value = self.function.value("CompositeExtract", ir.U64, value, number(leaf.axis))
        return self.function.cast(value, ir.U64 if has_axes else ir.U32, leaf.type)

    # Memory

    def _pointer_type(self, buffer: ir.Buffer, type: ir.Type, count: int = 1) -> int:
        return self.module.pointer(_STORAGE[buffer.space], self.module.vector(type, count))

    def _retyped(self, pointer: int, type: int, wanted: int) -> int:
        return pointer if wanted == type else self.function.value("Bitcast", wanted, pointer)

    def _allocate(self, buffer: ir.Buffer) -> None:
        module, length, name = self.module, max(buffer.length, 1), self._name(buffer, buffer.name)
        element = module.scalar(buffer.element)
        label = f"{module.names[element]}_array{length}"
        array = module.declare(label, "TypeArray", element, module.constant(ir.U64, length))
        if buffer.space is ir.Space.PRIVATE:
            variable = self.function.variable(array, name)
            # Without the mark, Intel's CPU vectoriser drops stores that it has merged into a memset.
            self.function.effect("LifetimeStart", variable, number(0))
        else:
            variable = self._global_variable("Workgroup", array, name)
            if module.version >= (1, 4):
                self.interface[buffer] = variable
        module.decorate(variable, "Alignment", number(_WIDEST_SCALAR))
        self.ids[buffer] = variable

    def _address(self, buffer: ir.Buffer, offset: ir.Value, type: ir.Type, count: int = 1) -> int:
        steps = [self.function.cast(self._value(offset), offset.type, ir.I64)]
        if buffer.space is not ir.Space.GLOBAL:
            steps.insert(0, self.module.constant(ir.I64, 0))
        stored = self._pointer_type(buffer, buffer.element)
        address = self.function.value("InBoundsPtrAccessChain", stored, self.ids[buffer], *steps)
        return self._retyped(address, stored, self._pointer_type(buffer, type, count))

    def _load(self, node: ir.Load | ir.LoadVector) -> int:
        buffer, type, count = node.buffer, node.type, getattr(node, "count", 1)
        address, loaded = self._address(buffer, node.args[0], type, count), self.module.vector(type, count)
        return self.function.value("Load", loaded, address, *_aligned(buffer, type.size * count))

    def _store(self, node: ir.Store | ir.StoreVector, values: list[int]) -> None:
        buffer, type, count = node.buffer, node.args[1].type, len(values)
        if count > 1:
            values = [self.function.value("CompositeConstruct", self.module.vector(type, count), *values)]
        address = self._address(buffer, node.args[0], type, count)
        self.function.effect("Store", address, *values, *_aligned(buffer, type.size * count))

    def _atomic(self, node: ir.Atomic, operands: list[int]) -> int:
        if node.op == "load" and not self.lowered.device.gpu:  # A CPU's plain load is atomic, and quicker.
            address = self._address(node.buffer, node.args[0], node.type)
            return self.function.value("Load", node.type, address, keyword("Volatile"))
        if node.type.size == 8:
            self.module.require("Int64Atomics")
        name = _ATOMICS.get(node.op, node.op.capitalize())
        if node.op in ("min", "max"):
            name = ("S" if node.type.is_signed else "U") + name
        scope = _grammar.DEVICE if node.buffer.space is ir.Space.GLOBAL else _grammar.WORKGROUP
        orders = [_grammar.RELAXED] * (2 if node.op == "cas" else 1)
        args = (
            self._address(node.buffer, node.args[0], node.type),
            *self._integers(scope, *orders),
            *reversed(operands),
        )
        if node.op != "store":
            return self.function.value(f"Atomic{name}", node.type, *args)
        self.function.effect("AtomicStore", *args)
        return self.module.constant(node.type, 0)

    # Values and statements

    def _integers(self, *values: int) -> list[int]:
        return [self.module.constant(ir.U32, value) for value in values]

    def _value(self, value: ir.Value) -> int:
        return (
            self.module.constant(value.type, value.value) if isinstance(value, ir.Const) else self.ids[value]
        )

    def _variable(self, var: ir.Var) -> int:
        if var not in self.ids:  # Reading one with no value would be undefined, not just arbitrary.
            zero = self.module.constant(var.type, 0)
            self.ids[var] = self.function.variable(var.type, self._name(var, var.name), zero)
        return self.ids[var]

    def _operation(self, node: ir.Op, args: list[int]) -> int:
        if self.kernel.fastmath and node.type.is_float and (fused := self._contracted(node, args)):
            return fused
        result = self.function.operation(node, args)
        if node in self.exact and node.type.is_signed and node.op in ("add", "sub", "mul", "shl", "neg"):
            self.module.decorate(result, "NoSignedWrap")
        return result

    def _contracted(self, node: ir.Op, args: list[int]) -> int | None:
        """Drivers do not fuse separate instructions, even where they may."""
        for slot, product in enumerate(node.args if node.op in ("add", "sub") else ()):
            if isinstance(product, ir.Op) and product.op == "mul":
                terms = [*map(self._value, product.args), args[1 - slot]]
                if node.op == "sub":
                    negated = 0 if slot else 2
                    terms[negated] = self.function.value("FNegate", node.type, terms[negated])
                return self.function.value("mad", node.type, *terms)
        return None

    def _result(self, node: ir.Value, args: list[int]) -> int:
        module, value = self.module, self.function.value
        match node:
            case ir.Op():
                return self._operation(node, args)
            case ir.Read():
                return value("Load", node.type, self._variable(node.var))
            case ir.Load() | ir.LoadVector():
                return self._load(node)
            case ir.Element(args=(_, ir.Const(value=position))):
                return value("CompositeExtract", node.type, args[0], number(position))
            case ir.Atomic():
                return self._atomic(node, args[1:])
            case ir.Shuffle():
                module.require("GroupNonUniform", "GroupNonUniformShuffle")
                return value("GroupNonUniformShuffle", node.type, *self._integers(_grammar.SUBGROUP), *args)
            case ir.Ballot():
                module.require("GroupNonUniform", "GroupNonUniformBallot")
                scope = self._integers(_grammar.SUBGROUP)
                words = value("GroupNonUniformBallot", module.vector(ir.U32, 4), *scope, *args)
                low = value("VectorShuffle", module.vector(ir.U32, 2), words, words, number(0), number(1))
                return value("Bitcast", ir.U64, low)
        ir.refuse(node, "the SPIR-V writer")

    def _statement(self, node: ir.Node, args: list[int]) -> None:
        effect = self.function.effect
        match node:
            case ir.Assign():
                effect("Store", self._variable(node.var), *args)
            case ir.Store() | ir.StoreVector():
                self._store(node, args[1:])
            case ir.Leave():
                self._terminate("Branch", self.exits[node.target])
            case ir.Barrier() | ir.SubGroupBarrier():
                scope = _grammar.WORKGROUP if isinstance(node, ir.Barrier) else _grammar.SUBGROUP
                effect("ControlBarrier", *self._integers(scope, scope, self.semantics))
            case ir.Fence():
                effect("MemoryBarrier", *self._integers(_grammar.DEVICE, self.semantics))
            case _:
                ir.refuse(node, "the SPIR-V writer")

    # Control flow. Kernels, unlike shaders, need not structure it.

    def _terminate(self, op: str, *operands: int) -> None:
        if self.reachable:
            self.function.effect(op, *operands)
            self.targets.update(operands)
        self.reachable = False

    def _enter(self, label: int) -> None:
        """Fall through to a new block, which is left out if nothing leads to it."""
        self._terminate("Branch", label)
        self.reachable = label in self.targets
        if self.reachable:
            self.function.body.append(Instruction("Label", None, label, ()))

    def _block(self, block: ir.Block) -> None:
        for node in block:
            if not self.reachable:
                return
            args = [self._value(arg) for arg in node.args]
            if isinstance(node, ir.If):
                self._if(node, *args)
            elif isinstance(node, ir.Scope | ir.Loop | ir.For):
                self.exits[node] = self.module.new_id()
                self._region(node, args)
                self._enter(self.exits[node])
            elif isinstance(node, ir.Value):
                self.ids[node] = self._result(node, args)
            else:
                self._statement(node, args)

    def _if(self, node: ir.If, condition: int) -> None:
        end = self.module.new_id()
        labels = [self.module.new_id() if block else end for block in node.blocks]
        if any(node.blocks):
            self._terminate("BranchConditional", condition, *labels)
        for label, block in zip(labels, node.blocks):
            if block:
                self._enter(label)
                self._block(block)
                self._terminate("Branch", end)
        self._enter(end)

    def _region(self, node: ir.Node, args: list[int]) -> None:
        if isinstance(node, ir.For):
            self._for(node, *args)
        elif isinstance(node, ir.Loop):
            self._enter(again := self.module.new_id())
            self._block(node.blocks[0])
            self._terminate("Branch", again)
        else:
            self._block(node.blocks[0])

    def _for(self, node: ir.For, start: int, stop: int) -> None:
        module, function, type = self.module, self.function, node.type
        counter, again, body = function.variable(type), module.new_id(), module.new_id()
        function.effect("Store", counter, start)
        self._enter(again)
        self.ids[node] = function.value("Load", type, counter)
        more = function.plain("lt", ir.BOOL, type, self.ids[node], stop)
        self._terminate("BranchConditional", more, body, self.exits[node])
        self._enter(body)
        self._block(node.blocks[0])
        if self.reachable:
            function.effect(
                "Store", counter, function.value("IAdd", type, self.ids[node], module.constant(type, 1))
            )
        self._terminate("Branch", again)


def _aligned(buffer: ir.Buffer, size: int) -> tuple[Operand, ...]:
    return keyword("Aligned"), number(size if buffer.aligned else 1)
