"""What the debug backend makes of items that meet at an element."""

import numpy as np
import pytest

import kernelabstractions as ka


def run(function, where, **options):
    debug = ka.backend("debug")
    out = ka.zeros(debug, 3, np.int32)
    ka.kernel(function, **options)(debug)(out, ka.asarray(debug, where), ndrange=len(where))
    return ka.to_numpy(out).tolist()


def count(out, where):
    out[where[ka.index()]] += 1


def test_the_promise_of_disjoint_is_checked():
    assert run(count, [2, 0, 1], disjoint=True) == [1, 1, 1]
    assert run(count, [2, 0, 2]) == [1, 0, 2]
    with pytest.raises(ka.RaceError, match=r"(?s)out\[2\].*work-item 0.*work-item 2"):
        run(count, [2, 0, 2], disjoint=True)


def test_a_read_and_then_a_write_is_reported_whatever_the_timing():
    def take(out, where):
        slot = out[where[ka.index()]]
        out[where[ka.index()]] = slot + 1

    with pytest.raises(ka.RaceError, match=r"out\[2\]"):
        run(take, [2, 0, 2])


def test_stores_race_only_if_their_values_differ():
    def mark(out, where):
        out[0] = where[ka.index()]

    assert run(mark, [4, 4, 4]) == [4, 0, 0]
    for values in ([4, 4, 5], [0, 4, 4]):
        with pytest.raises(ka.RaceError):
            run(mark, values)
