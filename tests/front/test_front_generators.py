"""Generators under zip and enumerate compute each item when its turn comes, as in CPython."""

import ast

import pytest

import kernelabstractions as ka
from kernelcompiler.front.scopes import LiveNames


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


def shadowed_after_a_loop(a, n):
    k = m = 1
    for j in range(n):
        k, m = j % 3, j % 2 + 1
    return (*[a[k, 0] for k in range(2)], *[m + a[0, m] for m in (m, 0)], sum([k + j for j in range(2)]))


def test_a_comprehension_hides_only_its_own_variables(agrees):
    agrees(shadowed_after_a_loop)


def test_a_comprehension_s_variable_does_not_keep_its_namesake_alive():
    loop, _ = body = ast.parse("for k in x: pass\ny = [k + j for k in m]").body
    assert LiveNames(body).after[loop] == {"j", "m"}
