"""An LLVM function that folds constants and shares repeated pure instructions as they are written."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ... import ir
from ...ir.fold import fold
from ..llvm import Function, Module, Operand, apply, constant, type_name

TRUE, FALSE = constant(ir.BOOL, True), constant(ir.BOOL, False)

_MAX_STRAIGHT = 1024
_MAX_BRANCHES = 128
_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "mul": 1, "quot": 1}


def int64(number: int) -> Operand:
    return constant(ir.I64, number)


class VectorCode(Function):
    """Whoever writes a block that later code can be reached without must do so inside `scope`."""

    def __init__(self, module: Module, head: str) -> None:
        super().__init__(module, head)
        module.functions.append(self)
        self._straight = 0
        self._branches = Counter[str]()
        """How many there are on each condition."""
        """The instructions since the last real branch."""
        self.known: dict[Any, Any] = {}
        """What has been computed on every path to this point."""
        self.mask_bytes = 0
        """The size of a vector register, if masks are kept in those."""
        self.sums: dict[Operand, tuple[Operand, int]] = {}
        """The signed scalars that are another plus a constant."""

    def emit(self, instruction: str) -> None:
        """LLVM's time is quadratic in a block's length, so a long one is cut by a jump that stays."""
        self._straight += 1
        if self._straight > _MAX_STRAIGHT and " = phi " not in instruction and not self.terminated:
            self._straight, label = 0, self.new_label("cut")
            self.terminate(f'callbr void asm sideeffect "", ""() memory(none) to label %{label} []')
            self.start(label)
        super().emit(instruction)

    def branch(self, condition: Operand, then: str, otherwise: str, likely: bool | None = None) -> None:
        self._straight *= condition.number is not None
        self._branches[condition.text] += 1
        if self._branches[condition.text] == _MAX_BRANCHES:
            self._hide_comparison(condition.text)
        super().branch(condition, then, otherwise, likely)

    def _hide_comparison(self, name: str) -> None:
        """LLVM copies a comparison to each branch on it, and then takes cubic time over the copies."""
        for position, line in enumerate(self.lines):
            if line.startswith(f"{name} = icmp "):
                self.lines[position] = (
                    f"{name}.seen{line.removeprefix(name)}\n"
                    f"  {name}.wide = zext i1 {name}.seen to i32\n"
                    f'  {name}.hidden = call i32 asm "", "=r,0"(i32 {name}.wide) nounwind memory(none)\n'
                    f"  {name} = trunc i32 {name}.hidden to i1"
                )

    def compute(self, instruction: str) -> str:
        if instruction not in self.known:
            self.known[instruction] = self.assign(instruction)
        return self.known[instruction]

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        count = len(self.known)
        yield
        while len(self.known) > count:
            self.known.popitem()

    # Operations

    def op(
        self, op: str, *operands: Operand | ir.Number, type: ir.Type | None = None, fastmath: bool = False
    ) -> Operand:
        """Any IR operation. Scalars are spread over the lanes, and numbers take the last operand's type."""
        lanes, common = 0, ir.I64
        for operand in operands:
            if isinstance(operand, Operand):
                lanes, common = lanes or operand.lanes, operand.type
        args = [arg if isinstance(arg, Operand) else constant(common, arg) for arg in operands]
        type = type or (ir.BOOL if op in ir.ops.COMPARISONS else args[op == "select"].type)
        if op in ir.ops.COMMUTATIVE and args[0].number is not None:
            args.reverse()
        if simpler := _simplify(op, type, args):
            return self.splat(simpler, lanes)
        if lanes:
            args = [arg if op == "select" and not k else self.splat(arg, lanes) for k, arg in enumerate(args)]
        result = apply(self, op, type, args, fastmath)
        if op == "add" and not lanes and type.is_signed and (number := args[1].number) is not None:
            base, term = self.sums.get(args[0], (args[0], 0))
            self.sums[result] = base, term + int(number)
        return result

    def increased(self, counter: Operand, step: Operand | int) -> Operand:
        """A sum that does not overflow."""
        step = constant(counter.type, step) if isinstance(step, int) else step
        return self.value(
            counter.type, 0, f"add {'nsw' if counter.type.is_signed else 'nuw'} {counter}, {step.text}"
        )

    def cast(self, value: Operand, type: ir.Type) -> Operand:
        return value if value.type is type else self.op("cast", value, type=type)

    def all_of(self, *conditions: Operand) -> Operand:
        return functools.reduce(functools.partial(self.op, "and"), dict.fromkeys(conditions), TRUE)

    def product(self, factors: Sequence[Operand]) -> Operand:
        return functools.reduce(functools.partial(self.op, "mul"), factors)

    def ceiling_quotient(self, dividend: Operand, divisor: Operand | int) -> Operand:
        """For positive numbers."""
        return self.op("add", self.quotient(self.op("sub", dividend, 1), divisor), 1)

    def quotient(self, dividend: Operand, divisor: Operand | int) -> Operand:
        """For a dividend that is not negative and a positive divisor."""
        type = dividend.type
        by = divisor if isinstance(divisor, int) else self.cast(divisor, type.unsigned)
        return self.cast(self.op("quot", self.cast(dividend, type.unsigned), by), type)

    def divmod(self, dividend: Operand, divisor: Operand | int) -> tuple[Operand, Operand]:
        quotient = self.quotient(dividend, divisor)
        return quotient, self.op("sub", dividend, self.op("mul", quotient, divisor))

    def reinterpret(self, value: Operand, type: ir.Type, lanes: int) -> Operand:
        return self.value(type, lanes, f"bitcast {value} to {type_name(type, lanes)}")

    def address(self, base: str, offset: Operand | int, size: int = 1) -> str:
        """`offset` steps of `size` bytes on. A vector of offsets gives a vector of pointers."""
        offset = int64(offset) if isinstance(offset, int) else offset
        if offset.number == 0 and not offset.lanes:
            return base
        return self.compute(f"getelementptr [{size} x i8], ptr {base}, {offset}")

    def prefetch(self, address: str, ahead: int, for_writing: bool = False) -> None:
        pointer = f"ptr {self.address(address, ahead)}"
        self.call("void", "llvm.prefetch.p0", pointer, f"i32 {for_writing:d}", "i32 3", "i32 1")

    def position(self, address: str) -> Operand:
        """An address as a number."""
        return self.value(ir.I64, 0, f"ptrtoint ptr {address} to i64")

    # Without mask registers, vectors of bools must look like the results of comparisons wherever LLVM
    # cannot see where they come from. It would pack them into fewer bits, and unpack them at each use.

    def widened(self, mask: Operand) -> Operand:
        return self._as_integers(mask, mask.lanes) if self.mask_bytes and mask.lanes else mask

    def narrowed(self, mask: Operand) -> Operand:
        return mask if mask.type is ir.BOOL else self.op("lt", mask, 0)

    def splat(self, value: Operand, lanes: int) -> Operand:
        if self.mask_bytes and value.type is ir.BOOL and value.number is None and value.lanes != lanes:
            return self.narrowed(super().splat(self._as_integers(value, lanes), lanes))
        return super().splat(value, lanes)

    def _as_integers(self, mask: Operand, lanes: int) -> Operand:
        type = ir.Type.of(f"i{min(self.mask_bytes // lanes, 8)}")
        if mask.number is not None:
            return constant(type, -mask.number, mask.lanes)
        return self.value(type, mask.lanes, f"sext {mask} to {type_name(type, mask.lanes)}")

    # Control

    @contextlib.contextmanager
    def when(self, condition: Operand, likely: bool | None = None) -> Iterator[None]:
        with super().when(condition, likely), self.scope():
            yield

    def unless(self, condition: Operand, label: str, likely: bool | None = None) -> None:
        """Go on if the condition holds, else jump to `label`."""
        if not condition.number:
            after = self.new_label("on")
            self.branch(condition, after, label, likely)
            self.start(after)

    def either(
        self,
        condition: Operand,
        then: Callable[[], Sequence[Operand] | None],
        otherwise: Callable[[], Sequence[Operand] | None],
        likely: bool | None = None,
    ) -> Sequence[Operand]:
        """Branch, and give the results of the arm that ran."""
        if condition.number is not None:
            return (then if condition.number else otherwise)() or ()
        *labels, after = map(self.new_label, ("then", "else", "after"))
        self.branch(condition, labels[0], labels[1], likely)
        arms = []
        for label, arm in zip(labels, (then, otherwise)):
            self.start(label)
            with self.scope():
                arms.append([(result, self.label) for result in arm() or ()])
            self.jump(after)
        self.start(after)
        return [self.phi(pair) for pair in zip(*arms)]

    @contextlib.contextmanager
    def count(self, start: Operand, stop: Operand, step: Operand | int = 1) -> Iterator[Operand]:
        """A loop that runs at least once. `stop` plus `step` must not overflow."""
        if start.number is not None and stop.number is not None and isinstance(step, int):
            if start.number + step >= stop.number:
                yield start
                return
        counter, top, after = StackSlot(self, start), self.new_label("count"), self.new_label("counted")
        self.start(top)
        with self.scope():
            position = counter.get()
            yield position
            counter.set(following := self.increased(position, step))
            self.branch(self.op("lt", following, stop), top, after)
        self.start(after)


class StackSlot:
    """A mutable register."""

    def __init__(self, code: VectorCode, first: Operand) -> None:
        self.code, self.type, self.lanes = code, first.type, first.lanes
        self.address = code.slot(first.type_name)
        self.set(first)

    def get(self) -> Operand:
        return self.code.load(self.type, self.lanes, self.address)

    def set(self, value: Operand) -> None:
        self.code.store(self.code.splat(value, self.lanes), self.address)


def _simplify(op: str, type: ir.Type, args: Sequence[Operand]) -> Operand | None:
    first, number = args[0], args[-1].number
    if op == "select":
        if first.number is not None:
            return args[1 if first.number else 2]
        return args[1] if args[1] == args[2] else None
    if number is None or first.type.is_float or type.is_float:
        return None
    if all(arg.number is not None for arg in args):
        folded = fold(op, type, [ir.const(arg.type, arg.number) for arg in args])
        return None if folded is None else constant(type, folded.value)
    if number == _NEUTRAL.get(op) or (op == "and" and number == type.wrap(-1)):
        return first
    if (op in ("and", "mul") and number == 0) or (op == "or" and number == type.wrap(-1)):
        return args[-1]
    return None
