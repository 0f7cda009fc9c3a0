"""Offsets as sums of products, so that two which differ only in spelling compare equal."""

from collections import Counter
from typing import TypeAlias

from ... import ir

Monomial: TypeAlias = tuple[ir.Value, ...]
Polynomial: TypeAlias = dict[Monomial, int]

_RING = ("add", "sub", "neg", "mul", "shl")
_MAX_TERMS = 24


class Polynomials:
    """Equal polynomials of one type are equal values, since wrapping respects sums and products."""

    def __init__(self) -> None:
        self._known: dict[ir.Value, Polynomial] = {}
        self._ids: dict[tuple[object, ...], ir.Id] = {}

    def __getitem__(self, value: ir.Value) -> Polynomial:
        pending = [value]  # A chain of sums can be longer than Python's stack.
        while pending:
            top = pending[-1]
            expands = isinstance(top, ir.Op) and top.op in _RING and top not in self._known
            if expands and (unknown := [arg for arg in top.args if arg not in self._known]):
                pending += unknown
            elif pending.pop() not in self._known:
                self._known[top] = self._polynomial(top)
        return self._known[value]

    def _polynomial(self, value: ir.Value) -> Polynomial:
        if isinstance(value, ir.Id):
            value = self._ids.setdefault((value.kind, value.axis, value.type), value)
        terms: Polynomial | None = {(): value.value} if isinstance(value, ir.Const) else None
        if isinstance(value, ir.Op) and value.op in _RING:
            terms = self._expand(value)
        if terms is None or len(terms) > _MAX_TERMS:
            return {(value,): 1}
        return {monomial: factor for monomial, factor in terms.items() if factor}

    def _expand(self, node: ir.Op) -> Polynomial | None:
        last = node.args[-1]
        if node.op == "shl" and isinstance(last, ir.Const) and 0 <= last.value < node.type.bits:
            return _product(self[node.args[0]], {(): 1 << last.value})
        if node.op == "mul":
            return _product(self[node.args[0]], self[last])
        if node.op == "shl":
            return None
        terms = Counter({} if node.op == "neg" else self[node.args[0]])
        (terms.update if node.op == "add" else terms.subtract)(self[last])
        return terms


def _product(left: Polynomial, right: Polynomial) -> Polynomial | None:
    terms: Counter[Monomial] = Counter()
    for first, a in left.items():
        for second, b in right.items():
            if len(first) + len(second) > _MAX_TERMS:
                return None
            terms[tuple(sorted(first + second, key=id))] += a * b
    return terms
