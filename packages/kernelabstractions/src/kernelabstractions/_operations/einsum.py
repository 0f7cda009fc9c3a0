"""`np.einsum`, as a chain of matrix products."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from .._algorithms.products import matmul
from .functions import implements
from .products import delivered
from .ufuncs import operand


@implements(np.einsum)
def _einsum(subscripts: str, /, *operands: Any, out: Any = None, optimize: Any = False) -> Any:
    """The operands are contracted in pairs, from the left."""
    arrays = [operand(x) for x in operands]
    if not isinstance(subscripts, str) or not all(isinstance(x, ki.DeviceArray) for x in arrays):
        raise TypeError("on device arrays, einsum takes a string and then only arrays")
    np.einsum(subscripts, *[np.zeros((1,) * x.ndim) for x in arrays])  # For its errors.
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = [
        _spelled(term, x.ndim - len(term.replace("...", ""))) for term, x in zip(given.split(","), arrays)
    ]
    every = [label for term in terms for label in term]
    if not arrow:
        wanted = "..." + "".join(sorted(x for x in every if isinstance(x, str) and every.count(x) == 1))
    kept = _spelled(wanted, len({label for label in every if isinstance(label, int)}))
    dtype = np.result_type(*arrays)
    total, labels = _reduced(arrays[0], terms[0], [*kept, *sum(terms[1:], [])], dtype)
    for k in range(1, len(arrays)):
        later = [*kept, *sum(terms[k + 1 :], [])]
        total, labels = _contracted(
            total, labels, *_reduced(arrays[k], terms[k], later + labels, dtype), later
        )
    return delivered(total.transpose([labels.index(label) for label in kept]), out)


def _spelled(term: str, spare: int) -> list[Any]:
    """A label for each axis. Those of the ellipsis are ints, counted from its end."""
    head, dots, tail = term.partition("...")
    return [*head, *range(-spare if dots else 0, 0), *tail]


def _reduced(x: Any, labels: list[Any], needed: list[Any], dtype: Any) -> tuple[Any, list[Any]]:
    """Its diagonal along repeated labels, summed along those that nothing else needs."""
    own = sorted(dict.fromkeys(labels), key=lambda label: label not in needed)
    axes = [[k for k, each in enumerate(labels) if each == label] for label in own]
    if any(x.shape[k] != x.shape[group[0]] for group in axes for k in group):
        raise ValueError("einsum: axes with one label must have one length")
    x = x.restride(
        tuple(x.shape[group[0]] for group in axes), tuple(sum(x.strides[k] for k in group) for group in axes)
    )
    rank = sum(label in needed for label in own)
    if rank < x.ndim:
        x = np.sum(x, tuple(range(rank, x.ndim)), dtype, keepdims=True).reshape(x.shape[:rank])
    return x.astype(dtype, copy=False), own[:rank]


def _contracted(
    a: Any, left: list[Any], b: Any, right: list[Any], needed: list[Any]
) -> tuple[Any, list[Any]]:
    batch, summed = ([x for x in left if x in right and (x in needed) is wanted] for wanted in (True, False))
    rows, columns = [x for x in left if x not in right], [x for x in right if x not in left]
    extents = dict(zip(left, a.shape))
    for label, extent in zip(right, b.shape):
        (extents[label],) = np.broadcast_shapes(extents.get(label, 1), extent)

    def matrices(x: Any, labels: list[Any], first: list[Any], second: list[Any]) -> Any:
        order = batch + first + second
        whole = np.broadcast_to(x.transpose([labels.index(k) for k in order]), [extents[k] for k in order])
        sides = [math.prod(extents[k] for k in side) for side in (first, second)]
        return whole.reshape(*whole.shape[: len(batch)], *sides)

    product = matmul(matrices(a, left, rows, summed), matrices(b, right, summed, columns), None, True)
    return product.reshape([extents[k] for k in batch + rows + columns]), batch + rows + columns
