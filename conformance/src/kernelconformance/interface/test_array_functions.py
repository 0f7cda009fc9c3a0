"""NumPy's functions of whole arrays, at lengths that are small, long, or known only from the data."""

import numpy as np
import pytest

from .._rows import check_rows


def sorting(x, y, k, m):
    return np.sort(y), k.argsort(kind="stable"), np.median(x)


def searching(x, y, k, m):
    bins = np.array([-1, 0, 1], np.float32)
    return y.argmin(), m.argmax(0), np.flatnonzero(k), np.searchsorted(bins, y), np.bincount(k), np.nanmax(y)


def rearranging(x, y, k, m):
    steps = np.diff(np.concatenate((k, np.arange(len(k)))))
    return steps, np.roll(x, k[0]), np.flip(m).cumsum(0), np.einsum("i,ij", x, m)


@pytest.mark.parametrize("length", ["small", "long", "from the data"])
@pytest.mark.parametrize("function", [sorting, searching, rearranging])
def test_they_give_numpys_results(device, function, length):
    check_rows(device, function, length)
