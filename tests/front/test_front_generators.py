"""Generators under zip and enumerate compute each item when its turn comes, as in CPython."""

import pytest

import kernelabstractions as ka


def filtered(a, n):
    for k, value in enumerate(a[j, 0] for j in range(4) if j != 1):
        a[min(k + 2, 3), 0] += value
    return (a[3, 0],)


def nested(a, n):
    scale = 1.0
    for value, k in zip((x * y * scale for x in a[0] for y in a[1, :2]), range(n), strict=False):
        a[0, k // 2] = a[1, 1] = value
        scale += 1
    return (scale,)


def within_another(a, n):
    inner = (a[j, k] for j in range(3) for k in range(j))
    for k, value in enumerate(2 * v for p, v in enumerate(inner) if p != 1):
        a[2, 1] += value + k
    return (a[2, 1],)


@pytest.mark.parametrize("function", [filtered, nested, within_another])
def test_an_item_sees_what_the_loop_has_done(agrees, function):
    agrees(function)


def test_a_change_to_what_filters_the_items_is_refused(agrees):
    def moving(a, n):
        skip = 1
        for _, j in enumerate(j for j in range(4) if j != skip):
            skip = j + 2
        return (skip,)

    with pytest.raises(ka.CompileError, match="`skip` changes"):
        agrees(moving)
