"""Computing with `Mixed` numbers: once for each group of cases that need the same code.

A case is one option of each operand. Results are joined at once, so code grows with the number of types and
not with the number of paths.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import kernelinterface as ki

from .. import ir
from . import choices, control, convert, joins, kinds, mixed, small
from .context import Context, NotStatic
from .kinds import Kind
from .literals import name_of
from .values import Captured, Constant, Maybe, Mixed, Number, PyValue, describe, kind_of

Run: TypeAlias = Callable[..., PyValue]
Loop: TypeAlias = tuple[Kind | None, ...]
"""The kinds that the operands are converted to. Where there is none, the merged value will do."""

_CASE_STEPS = 0.25


class _Combination(NamedTuple):
    options: tuple[Maybe, ...]
    assigned: ir.Value
    result: PyValue | None = None
    """For constants: their result, if the code of their group gives that number too."""

    @property
    def values(self) -> list[PyValue]:
        return [option.value for option in self.options]


_Group: TypeAlias = tuple[Loop | None, list[_Combination]]
"""One with no loop is a single case, of constants."""


def each(cx: Context, run: Run, *operands: PyValue) -> PyValue:
    """`run(*operands)`, for a function without effects that knows nothing of `Mixed` numbers."""
    return Dispatch(cx, run, operands).emit()


def by_type(handler: Run) -> Run:
    """Lets a handler of numbers take `Mixed` ones."""

    @functools.wraps(handler)
    def dispatch(cx: Context, *args: PyValue, **keywords: PyValue) -> PyValue:
        def run(*given: PyValue) -> PyValue:
            return handler(cx, *given[: len(args)], **dict(zip(keywords, given[len(args) :])))

        return each(cx, run, *args, *keywords.values())

    return dispatch


class Dispatch:
    def __init__(self, cx: Context, run: Run, operands: Sequence[PyValue]) -> None:
        self.cx, self.run, self.operands = cx, run, operands

    def loop(self, values: Sequence[PyValue]) -> Loop:
        """Cases with the same one share their code."""
        return tuple(map(kind_of, values))

    def typed(self, result: Number, values: Sequence[PyValue]) -> PyValue:
        """What shared code has given, in the type that one case has."""
        return result

    def emit(self) -> PyValue:
        cx = self.cx
        if not any(isinstance(operand, Mixed) for operand in self.operands):
            return self.run(*self.operands)
        if any(map(small.is_array_like, self.operands)):  # Arrays of different dtypes cannot be joined.
            return choices.or_else(cx, self._for_the_device, self._in_one_type, NotStatic)
        return self._for_the_device()

    def _for_the_device(self) -> PyValue:
        cx = self.cx
        if cx.has_float64 or any(
            isinstance(operand, Mixed) and operand.kind.type is ir.F64 for operand in self.operands
        ):
            return self._branches()

        def without_float64() -> PyValue:
            result = self._branches()
            if any(isinstance(node, ir.Op) and node.type is ir.F64 for node in ir.walk(cx.builder.block)):
                raise cx.error("this needs float64")
            return result

        return choices.or_else(cx, without_float64, self._in_one_type)

    def _in_one_type(self) -> PyValue:
        return self.run(*(mixed.in_one_type(self.cx, operand) for operand in self.operands))

    def _branches(self) -> PyValue:
        cx, groups = self.cx, self._groups()
        if len(groups) == 1:
            return self._compute(*groups[0])
        narrow = self._narrow_kind()

        def take(loop: Loop | None, cases: list[_Combination]) -> PyValue:
            def refuse() -> PyValue:
                control.dry_run(cx, self._in_one_type)  # What the merged type lacks too is refused at once.
                cx.fail(TypeError, f"this is not defined for {' and '.join(map(describe, cases[0].values))}")

            result = choices.or_else(cx, lambda: self._compute(loop, cases), refuse)
            if narrow and isinstance(result, Number) and result.kind.rank <= narrow.rank:
                if not result.kind.weak:
                    return mixed.make(convert.cast(cx, result, narrow), mixed.options(result))
            return result

        def dispatch(first: _Group, *rest: _Group) -> PyValue:
            if not rest:
                return take(*first)
            taken = joins.any_of(cx, [case.assigned for case in first[1]])
            return control.branch_value(cx, taken, lambda: take(*first), lambda: dispatch(*rest))

        return dispatch(*groups)

    def _narrow_kind(self) -> Kind | None:
        """The merged type of `np.sqrt(max(x32, 2))` is float32, although `np.sqrt(2)` is a float64."""
        if not any(isinstance(operand, Mixed) and operand.kind.is_narrow_float for operand in self.operands):
            return None
        result = control.dry_run(self.cx, self._in_one_type)
        return result.kind if isinstance(result, Number) and result.kind.is_narrow_float else None

    def _cases(self) -> list[_Combination]:
        """Operands that come from one join have the same flags, and so take the same option."""
        found = [mixed.options(operand) for operand in self.operands]
        flags = [{option.assigned for option in options} - {ir.TRUE} for options in found]
        cases = []
        for options in itertools.product(*found):
            self.cx.step(_CASE_STEPS)
            taken = dict.fromkeys(option.assigned for option in options)
            if all(len(own.intersection(taken)) < 2 for own in flags):
                cases.append(
                    _Combination(options, functools.reduce(functools.partial(self.cx.op, "and"), taken))
                )
        return cases

    def _groups(self) -> list[_Group]:
        groups: dict[Loop, list[_Combination]] = {}
        constants = []
        for case in self._cases():
            if all(isinstance(value, Constant | Captured) for value in case.values):
                constants.append(case)
            else:
                groups.setdefault(self.loop(case.values), []).append(case)
        apart: list[_Group] = []
        for case in constants:
            for loop, members in groups.items():
                if result := self._agreed(case, loop):
                    members.append(case._replace(result=result))
                    break
            else:
                apart.append((None, [case]))
        return [*apart, *groups.items()]

    def _agreed(self, case: _Combination, loop: Loop) -> PyValue | None:
        """The result for some constants, if the code of `loop` gives that number too."""
        cx, found = self.cx, []

        def compare() -> PyValue:
            own, shared = self.run(*case.values), self.run(*self._converted([case], loop))
            exact, rounded = _known(own), _known(shared)
            if exact is None or rounded is None:
                return own
            kind = convert.require_kind(cx, shared)
            if kind.sort in "bi":
                agree = exact == rounded and convert.require_kind(cx, own).rank <= kind.rank
            else:
                agree = repr(_known(convert.cast(cx, own, kind))) == repr(rounded)
            found.extend([own] * agree)
            return own

        try:
            control.dry_run(cx, compare)
        except ki.CompileError:
            return None
        return next(iter(found), None)

    def _converted(self, cases: list[_Combination], loop: Loop) -> list[PyValue]:
        def operand(whole: PyValue, options: tuple[Maybe, ...], kind: Kind | None) -> PyValue:
            if not isinstance(whole, Mixed):
                return whole
            if kind is None:
                return mixed.merged(whole) if options[1:] else options[0].value
            if all(kind_of(option.value) is kind for option in options) and (kind.weak or not options[1:]):
                return joins.pick(self.cx, options)
            part = dataclasses.replace(whole, options=options) if options[1:] else options[0].value
            return convert.promote(self.cx, part, kind)

        taken = [tuple(dict.fromkeys(options)) for options in zip(*(case.options for case in cases))]
        return [*map(operand, self.operands, taken, loop)]

    def _compute(self, loop: Loop | None, cases: list[_Combination]) -> PyValue:
        cx = self.cx
        if loop is None:
            return self.run(*cases[0].values)
        result = self.run(*self._converted(cases, loop))
        if not isinstance(result, Number) or isinstance(result, Mixed):
            return result
        found: dict[tuple[Kind, Hashable], list[Maybe]] = {}
        for case in cases:
            value = case.result or self.typed(result, case.values)
            key = convert.require_kind(cx, value), name_of(value)
            found.setdefault(key, []).append(Maybe(value, case.assigned))
        computed = [kind for kind, name in found if name is None and kind.dtype == result.kind.dtype]
        number = convert.cast(cx, result, functools.reduce(kinds.promote, computed))

        def option(kind: Kind, name: Hashable, alike: list[Maybe]) -> Maybe:
            is_computed = name is None and kind in computed
            value = convert.cast(cx, number, kind) if is_computed else joins.pick(cx, alike)
            if number.kind in computed and joins.merges_into(cx, value, number.kind):
                value = number
            return Maybe(value, joins.any_of(cx, [each.assigned for each in alike]))

        if cx.frame.has_one_type:
            return number
        return mixed.make(number, [option(*key, alike) for key, alike in found.items()])


def _known(value: PyValue) -> ir.Number | None:
    """The value of a real number that has been folded."""
    kind = kind_of(value)
    inner = value.value if isinstance(value, Number) else value
    return inner.value if kind and kind.sort != "c" and isinstance(inner, Constant | ir.Const) else None
