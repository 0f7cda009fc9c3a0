"""Calls a function as an operator would, with no framework: its outline, and then its routine."""

import random

import numpy as np

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions._frameworks import operators, trees


class NoRoutine(Exception):
    pass


def _take(value, leaves):
    return trees.leaf(value, leaves) if isinstance(value, np.ndarray) else None


def _check_batch(operation, leaves):
    """Some arrays get a batch of themselves, rolled. It must give what its members do."""
    arrays = [k for k, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)]
    chance = random.Random(sum(int(abs(leaves[k]).sum()) for k in arrays))
    mapped = tuple(sorted(chance.sample(arrays, chance.randint(1, len(arrays)))))
    members = [[np.roll(x, by) if k in mapped else x for k, x in enumerate(leaves)] for by in range(3)]
    try:
        expected = [np.stack(parts) for parts in zip(*(operation.program(*each) for each in members))]
    except Exception:  # With other values, it may raise.
        return
    given = [np.stack([each[k] for each in members]) if k in mapped else x for k, x in enumerate(leaves)]
    for found, wanted in zip(operation.batched(mapped).program(*given), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, err_msg=f"in a batch of {mapped}")


def as_routine(function):
    operator, backend = operators.Operator(function), ka.backend("cpu")

    def call(*args):
        tree = trees.flatten((args, {}), leaves := [], _take)
        arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
        numbers = [leaf for leaf in leaves if not isinstance(leaf, np.ndarray)]
        specs = [
            ki.ArraySpec(x.shape, x.dtype, x.strides, x.ctypes.data % 16) if isinstance(x, np.ndarray) else x
            for x in leaves
        ]
        try:
            signature = operator._find(backend, tree, specs)
        except (ValueError, TypeError) as error:
            raise NoRoutine if "an operator" in str(error) else error from None
        key = tuple((x.shape, x.strides, x.ctypes.data % 16) for x in arrays)
        of_arrays = [spec for spec in specs if isinstance(spec, ki.ArraySpec)]
        if not (found := signature.operation.routine(backend, key, of_arrays, numbers)):
            raise NoRoutine
        routine, bound = found
        entering = [x.copy() if isinstance(x, np.ndarray) else x for x in leaves]
        for outlined, spec in zip(signature.specs, routine.results, strict=True):
            assert outlined.dtype == spec.dtype
            assert all(a in (b, None) for a, b in zip(outlined.shape, spec.shape, strict=True))
        results = [ka.allocate(backend, spec.shape, spec.dtype) for spec in routine.results]
        scratch = ka.allocate(backend, routine.scratch_bytes + 1, np.uint8)
        for array in (*results, scratch):  # Nothing may count on what they hold.
            array.reshape(-1).view(np.uint8).fill(0x7B)
        routine.run(0, [array.ctypes.data for array in (*arrays, *results, scratch)], bound)
        assert scratch[-1] == 0x7B
        if not any(None in spec.shape for spec in signature.specs):
            _check_batch(signature.operation.functional(), entering)
        return trees.unflatten(signature.result, results, leaves)

    return call
