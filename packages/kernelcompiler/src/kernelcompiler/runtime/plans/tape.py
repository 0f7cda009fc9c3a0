"""A host function's work as a plan, with its arguments and keywords as the first two roots.

The function is run on stand-ins, and each of those knows the register that it stands for. Whatever it passes
on is built again from registers and constants. Tests come first, so a replay that misses has done nothing.
"""

import enum
import functools
import inspect
import weakref
from collections.abc import Collection, Sequence
from types import CellType, EllipsisType, FunctionType, MethodDescriptorType, ModuleType, NoneType
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelinterface import layouts, structures

from ...recovery.sources import is_ours
from ...signature.operations import OPERATIONS
from ...signature.pins import Watched, is_fixed, watch
from .plan import ROOTS, LaunchPlan, PlanBuilder, Register, Step
from .stand_ins import Block, Opaque, OpaqueFunction, Unreplayable, host_view

_NUMBERS = int, float, complex
_PLAIN = frozenset(
    (*_NUMBERS, bool, str, bytes, range, NoneType, EllipsisType, np.ufunc, MethodDescriptorType)
)
_FEW_BYTES, _SPARE_BYTES = 1 << 14, 1 << 20
_BYTE = np.dtype(np.uint8)
_WRITEABLE = 0x400
_may_share_memory = inspect.unwrap(np.may_share_memory)  # It would call a lent array's methods.
_PARTS, _OF_STRUCTURES = ("element", "item", "attribute", "cell"), ("has_type", "count", "length")
_OF_ARRAYS = "has_type", "layout", "extent", "stride", "shape", "strides", "dtype"


class Tape(PlanBuilder):
    """`fixed` has the registers of the numbers that are constants of this plan, or is None for all."""

    def __init__(self, real: Any, recorder: ki.Backend, fixed: Collection[int] | None) -> None:
        super().__init__()
        self.real, self._recorder, self._fixed = real, recorder, fixed
        self._roots: tuple[Any, ...] = ()
        self._given: dict[int, tuple[Any, Register]] = {}
        """By the id of a stand-in among the arguments: it, and the argument itself."""
        self._parts: dict[Register, dict[Any, Register]] = {}
        """Of the structures and views that the plan builds."""
        self._arrays: set[Register] = set()
        self._frozen: set[Register] = set()
        """Constants in which nothing can change."""
        self.actions: list[Register] = []
        self._allocations: list[Register] = []
        self._in_result = False
        self._blocks: weakref.WeakSet[Block] = weakref.WeakSet()
        self._total = self._peak = 0

    # Arguments

    def stand_ins(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any]:
        self._roots = args, keywords
        return self._structure(ROOTS[0], args), self._structure(ROOTS[1], keywords)

    def _stand_in(self, register: Register, value: Any) -> Any:
        cls = type(value)
        if value is None or cls is bool or cls is np.ufunc or (callable(value) and is_fixed(value)):
            self.test("is", register, value)
            return value
        if ki.is_from_torch(value, "dtype"):
            self.test("is", register, value)
            return ki.as_dtype(value)
        if value is self.real:
            self.test("is", register, value)
            return self._recorder
        self.test("has_type", register, self._pinned(cls))
        if cls is np.timedelta64:  # Its type does not say its unit.
            self.test("same", self.attribute(register, "dtype"), value.dtype)
        is_number = cls in _NUMBERS or isinstance(value, np.bool_) or ki.is_number(value)
        if is_number and self._fixed is not None and register not in self._fixed:
            return Opaque(register, value)
        if is_number or cls in _PLAIN or isinstance(value, np.dtype):
            self.test("same", register, value)
            return value
        if callable(value):
            return OpaqueFunction(register)
        is_structure = cls is list or cls is dict or structures.is_structure(value)
        stand_in = self._structure(register, value) if is_structure else self._array(register, value)
        self._given[id(stand_in)] = stand_in, register
        return stand_in

    def _structure(self, register: Register, value: Any) -> Any:
        def parts(op: str, fields: Any) -> dict[Any, Any]:
            return {key: self._stand_in(self.step(op, register, key), part) for key, part in fields}

        if isinstance(value, tuple | list | dict):
            self.test("eq", self.step("length", register), len(value))
            if isinstance(value, dict):
                return parts("item", value.items())
            items = list(parts("item", enumerate(value)).values())
            return items if isinstance(value, list) else tuple.__new__(type(value), items)
        if hasattr(value, "__dict__"):
            self.test("eq", self.step("length", self.attribute(register, "__dict__")), len(vars(value)))
        fields = parts("attribute", structures.fields(value).items())
        return _struct(type(value), tuple(fields), *fields.values())

    def _array(self, register: Register, array: Any) -> ki.DeviceArray:
        is_native = (
            type(array) is np.ndarray
            or isinstance(array, ki.DeviceArray)
            or hasattr(array, "__kernel_write__")
        )
        if not is_native:
            register = self.step("call", self.real.converter.adopt, register)
            if (array := self.evaluate(register)[0]) is None:
                raise Unreplayable
            self.test("has_type", register, type(array))
        if isinstance(array, ki.DeviceArray):
            fits = array.backend is self.real and array.allocation.access == "readwrite"
            self.test("is", self.attribute(register, "kind"), array.kind)
            writeable = array.writeable
        else:
            fits = self.real.capabilities.host_arrays and array.dtype.isnative
            self.test("equal", self.attribute(register, "dtype"), array.dtype)
            writeable = bool(array.flags.num & _WRITEABLE)
        if not fits:
            raise Unreplayable
        for name in ("shape", "strides"):
            self.test("equal", self.attribute(register, name), getattr(array, name))
        # All that later arrays' addresses are sure to have in common with this one's.
        offset = layouts.alignment(array.dtype) if layouts.layout_of(array).aligned else 1
        block = Block(0, register, (array.shape, array.strides, array.dtype, offset, writeable))
        block.may_be_returned, block.is_plain = is_native, type(array) is np.ndarray
        self._blocks.add(block)
        self._arrays.add(register)
        allocation = ki.Allocation(block)
        return ki.DeviceArray(
            self._recorder, allocation, array.shape, array.dtype, array.strides, offset, writeable
        )

    def distance(self, first: Block, second: Block) -> int | None:
        """As `Backend.distance`. It tests that later arguments lie as these do, by the cheapest means."""
        if first is second or first.nbytes or second.nbytes:
            return 0 if first is second else None
        a, b = first.base, second.base
        x, y = self.evaluate(a, b)
        if x is y:
            self.test("is", a, b)
            return first.offset - second.offset
        if isinstance(x, ki.DeviceArray) and self.real.distance(x.memory, y.memory) is None:
            memories = (self.attribute(array, "allocation", "memory") for array in (a, b))
            self.test("is", self.step("call", self.real.distance, *memories), None)
            return None
        may_overlap = _may_share_memory if isinstance(x, np.ndarray) else layouts.may_overlap
        self.test("call", may_overlap, a, b, expects=(overlap := bool(may_overlap(x, y))))
        if not overlap:
            return None
        self.test("eq", self.step("call", layouts.byte_distance, a, b), apart := layouts.byte_distance(x, y))
        return apart + first.offset - second.offset

    def require_writeable(self, arrays: Any) -> None:
        """A launch tests this itself, but the function would have refused in its own words, and sooner."""
        for array in structures.walk(arrays):
            if type(array) is ki.DeviceArray and not array.memory.nbytes and array.writeable:
                if isinstance(self.evaluate(array.memory.base)[0], np.ndarray):
                    self.test("attribute", self.attribute(array.memory.base, "flags"), "writeable")

    # What the function passes on

    def allocate(self, nbytes: int) -> Block:
        self._blocks.add(block := Block(nbytes))
        self._total += nbytes
        self._peak = max(self._peak, sum(each.nbytes for each in self._blocks))
        return block

    def build(self, value: Any) -> Register:
        cls = type(value)
        if self._in_result and id(value) in self._given:
            return self._given[id(value)][1]
        if cls is Opaque or cls is OpaqueFunction:
            return value.opaque_register
        if cls is ki.DeviceArray and value.backend is self._recorder:
            return self._view(value)
        if value is self._recorder:
            return self.register(self.real)
        if cls in _PLAIN or isinstance(value, np.generic | np.dtype):
            return self._constant(value)
        if cls is np.ndarray and not self._in_result:  # The function made it, from constants.
            return self._constant(value)
        if cls is list:
            return self.effect("list", *map(self.build, value))
        if structures.is_structure(value):
            return self._build_structure(value)
        if cls is FunctionType and is_ours(value.__globals__.get("__name__")):
            return self._build_function(value)
        if cls is functools.partial and not value.keywords:
            parts = [*map(self.build, (value.func, *value.args))]
            return self._constant(value) if self._frozen.issuperset(parts) else self.step("call", cls, *parts)
        if callable(value) or isinstance(value, enum.Enum | ModuleType):
            return self._pinned(value)
        raise Unreplayable

    def _constant(self, value: Any) -> Register:
        self._frozen.add(register := self.register(value))
        return register

    def _pinned(self, thing: Any) -> Register:
        """What may lead to a user's globals is not kept alive."""
        if is_fixed(thing):
            return self._constant(thing)
        if not isinstance(pin := watch(thing), Watched):
            raise Unreplayable
        self.test("is", register := self.step("call", pin.reference), None, expects=False)
        return register

    def _build_structure(self, value: Any) -> Register:
        is_tuple = isinstance(value, tuple)
        fields: Any = enumerate(value) if is_tuple else structures.fields(value).items()
        parts, cls = {key: self.build(part) for key, part in fields}, self._pinned(type(value))
        if self._frozen.issuperset((cls, *parts.values())) and (is_tuple or not self._in_result):
            return self._constant(value)
        if not is_tuple:
            register = self.step("call", _struct, cls, tuple(parts), *parts.values())
        else:
            register = self.step("tuple", *parts.values())
            if type(value) is not tuple:
                register = self.step("call", _new_tuple, cls, register)
        self._parts[register] = parts
        return register

    def _build_function(self, function: Any) -> Register:
        cells = [self.build(cell.cell_contents) for cell in function.__closure__ or ()]
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        if self._frozen.issuperset((*cells, *map(self.build, defaults))):
            return self._constant(function)
        if defaults:
            raise Unreplayable
        closure = self.step("tuple", *(self.step("call", CellType, cell) for cell in cells))
        register = self.step(
            "call", FunctionType, function.__code__, function.__globals__, None, None, closure
        )
        self._parts[register] = dict(enumerate(cells))
        return register

    def _view(self, view: ki.DeviceArray) -> Register:
        block, form = view.memory, (view.shape, view.strides, view.dtype, view.offset, view.writeable)
        if block not in self._blocks or (self._in_result and not block.may_be_returned):
            raise Unreplayable
        if block.form is None:  # Its first use decides the shape, which saves a view.
            strides, flat = layouts.c_strides(view.shape, view.itemsize), ((block.nbytes,), (1,), _BYTE)
            is_whole = (view.strides, view.offset, view.nbytes) == (strides, 0, block.nbytes)
            block.form = *(form[:3] if is_whole else flat), 0, True
            block.base = self.effect("call", self.real.allocator(block.form[0], block.form[2]))
            self._allocations.append(block.base)
        if form not in block.views:
            if self.real.capabilities.host_arrays:
                block.views[form] = block.base if form == block.form else host_view(self, block, view)
            else:
                block.views[form] = self._device_view(block, view, form == block.form)
        self._arrays.add(block.views[form])
        return block.views[form]

    def _device_view(self, block: Block, view: ki.DeviceArray, is_base: bool) -> Register:
        base, shift = block.base, view.offset - block.offset
        if not is_base and block.offset % layouts.alignment(view.dtype):  # Its kind depends on the call.
            restride = self.attribute(base, "restride")
            return self.step("call", restride, view.shape, view.strides, shift, view.dtype, view.writeable)
        form = view.shape, view.dtype, view.strides, view.offset, view.writeable
        like, allocation = (
            ki.DeviceArray(self.real, ki.Allocation(None), *form),
            self.attribute(base, "allocation"),
        )
        offset = self.register(0) if block.nbytes else self.attribute(base, "offset")
        offset = self.step("add", offset, shift) if shift else offset
        register = base if is_base else self.step("call", like.moved, allocation, offset)
        self._parts[register] = {"allocation": allocation, "offset": offset, "kind": self.register(like.kind)}
        return register

    def place_near_host(self, block: Block) -> None:
        """For a few bytes that the function allocates only to fetch them."""
        if 0 < block.nbytes <= _FEW_BYTES:
            allocate = self.register(self.real.allocator(block.form[0], block.form[2], near_host=True))
            self.steps[block.base - len(ROOTS)], block.may_be_returned = Step("call", (allocate,)), False

    def evaluate(self, *registers: Register, known: dict[int, Any] | None = None) -> list[Any]:
        """Their values for the arguments at hand. What the function allocates is new, unless `known`."""
        known = {} if known is None else known
        for register in registers:
            if register in self.actions:
                raise Unreplayable
            if register < len(ROOTS):
                known[register] = self.constants[register] if register < 0 else self._roots[register]
            elif register not in known:
                op, operands, _ = self.steps[register - len(ROOTS)]
                known[register] = OPERATIONS[op](*self.evaluate(*map(Register, operands), known=known))
        return [known[register] for register in registers]

    # Tests and actions

    def inline(self, plan: LaunchPlan, *roots: Register, for_types: bool = False) -> list[Register]:
        """Add another plan's steps, less those whose value is sure. Gives its actions.

        `for_types` says that it only has to tell whether `result_of` gives what it did.
        """
        new, known = [*map(self.register, plan.registers(roots))], dict[int, Any]()
        first_action = len(ROOTS) + len(plan.steps) - plan.actions
        for register, (op, old, expects) in enumerate(plan.steps, len(ROOTS)):
            operands = [new[each] for each in old]
            key = self.constants.get(operands[1]) if op in _PARTS else None
            if register >= first_action:
                new[register] = self.effect(op, *operands)
            elif key is not None and key in self._parts.get(operands[0], ()):
                new[register] = self._parts[operands[0]][key]
            elif operands and self._is_sure(op, operands, key, for_types):
                new[register] = self._constant(
                    value := OPERATIONS[op](*self.evaluate(*operands, known=known))
                )
                if expects is not None and bool(value) is not expects:
                    raise Unreplayable
            elif op == "layout" and for_types:  # Of an array that the user's function captures.
                for name in ("dtype", "ndim"):
                    self.test(
                        "equal", self.attribute(operands[0], name), getattr(plan.constants[old[1]], name)
                    )
            else:
                new[register] = self.step(op, *operands, expects=expects)
        return new[first_action : len(ROOTS) + len(plan.steps)]

    def _is_sure(self, op: str, operands: list[Register], key: Any, for_types: bool) -> bool:
        if op == "call":  # It may give a thread's own copy of a table.
            return for_types and operands[0] < 0 < len(operands) - 1 and self._frozen.issuperset(operands[1:])
        if operands[0] in self._arrays:
            return (key if op == "attribute" else op) in _OF_ARRAYS
        is_frozen = operands[0] in self._frozen and max(operands) < 0
        return is_frozen or (op in _OF_STRUCTURES and operands[0] in self._parts)

    def act(self, function: Any, *operands: Any) -> Register:
        """A call with effects. It is put off until all the tests are in, as is whatever uses its value."""
        self.actions.append(register := self.effect("call", function, *operands))
        return register

    def conclude(self, result: Any) -> Register:
        given = sum(array.nbytes for array, _ in self._given.values() if type(array) is ki.DeviceArray)
        if self._total > self._peak + given // 4 + _SPARE_BYTES:  # A replay holds all arrays to its end.
            raise Unreplayable
        self.require_writeable(result)
        self._in_result = True
        return self.build(result)

    def finish(self, result: Register, instead_of_first: Sequence[Register] = ()) -> LaunchPlan:
        """The plan so far, perhaps with other steps in place of its first action."""
        late = dict.fromkeys(self.actions, 2) | dict.fromkeys(instead_of_first, 1)
        # Where a launch is given only an address, two arrays could otherwise come to share it.
        late[self.step("list", *self._allocations)] = 2
        steps = dict(enumerate(self.steps, len(ROOTS)))
        for register, step in steps.items():
            if not late.keys().isdisjoint(step.operands):
                late.setdefault(Register(register), 2)
        if instead_of_first:
            del steps[self.actions[0]], late[self.actions[0]]
        order = sorted(steps, key=lambda register: late.get(Register(register), 0))
        new = {old: register for register, old in enumerate(order, len(ROOTS))}
        ordered = (steps[old]._replace(operands=tuple(new.get(r, r) for r in steps[old][1])) for old in order)
        return self.plan(result=new.get(result, result))._replace(steps=tuple(ordered), actions=len(late))

    def close(self) -> None:
        """Let go of the arguments, since this is in cycles."""
        self._roots = ()


_new_tuple = tuple.__new__


def _struct(cls: type, names: tuple[str, ...], *parts: Any) -> Any:
    struct: Any = object.__new__(cls)
    for name, part in zip(names, parts):
        object.__setattr__(struct, name, part)
    return struct
