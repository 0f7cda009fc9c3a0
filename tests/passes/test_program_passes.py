"""The passes that make a plan of a program, by the steps that `explain` lists."""

import re

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

N = 20_011
"""Enough for an array expression to get a launch of its own."""


def numbers(shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float64)


@pytest.fixture
def steps_of(without_pass):
    def steps_of(function, *args):
        """Without their lines. Where no pass is left out, the program must also do what the function does."""
        cpu = ka.backend("cpu")
        runner = type(cpu)(**cpu.options).runner(function, ka.program(function).options)  # It has no plans.
        if not without_pass:
            theirs = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
            np.testing.assert_equal([runner.run(function, args), *args], [function(*theirs), *theirs])
        return [
            re.sub(", at line.*", "", line).strip() for line in runner.explain(function, args).split("\n")[1:]
        ]

    return steps_of


@pytest.mark.needs_pass("planning")
def test_a_large_expression_is_parallel_and_a_number_is_not(steps_of):
    def shift(out, x):
        out[:] = x + 1
        x[0] = out[1] + out[2]

    assert steps_of(shift, numbers(N), numbers(N, 1)) == [
        "parallel step, writing out",
        "serial step, writing x",
    ]


@pytest.mark.needs_pass("array-unswitching")
def test_swapped_arrays_are_known_to_differ_and_need_no_temporary(steps_of):
    def relax(u, v, steps):
        for _ in range(steps):
            v[1:-1] = u[2:] - u[:-2]
            u, v = v, u

    assert steps_of(relax, numbers(N), numbers(N, 1), 3) == [
        *("repeat", "branch", "parallel step, writing v"),
        *("otherwise", "parallel step, writing u"),
    ]


@pytest.mark.needs_pass("exchanges")
def test_an_array_is_carried_round_a_loop_without_a_copy(steps_of):
    def fold(x, steps):
        u = x * 2
        for _ in range(steps):
            u = u[::-1] - 2 * u
        return u

    steps = steps_of(fold, numbers(N), 3)
    assert sum("step" in step for step in steps[steps.index("repeat") :]) == 1


@pytest.mark.needs_pass("column-folds")
def test_columns_are_summed_by_blocks_of_rows(steps_of):
    def totals(out, a):
        out[:] = a.sum(axis=0)

    assert steps_of(totals, numbers(40), numbers((1001, 40)))[0] == "parallel reduction"


def test_a_few_rows_are_not_cut_into_blocks(steps_of):
    def totals(out, a):
        out[:] = a.sum(axis=0)

    steps = steps_of(totals, numbers(N), numbers((5, N)))
    assert "parallel step, writing out" in steps and "parallel reduction" not in steps


@pytest.mark.needs_pass("repeated-nests")
@pytest.mark.parametrize("columns", [16, 300])
def test_the_mean_within_a_variance_is_not_found_again(steps_of, columns):
    def moments(out, a):
        out[:] = a - a.mean(axis=0) + a.var(axis=0)

    shape = 1024, columns
    assert steps_of(moments, numbers(shape), numbers(shape, 1)).count("parallel reduction") == 2


def test_a_nest_is_repeated_after_a_write_and_for_two_results():
    def twice(out, a, alias):
        before = a.sum(axis=0)
        alias[0] += 1
        out[:] = a - before + 2 * a.sum(axis=0)

    a = numbers((100, 300))
    out, old = np.empty_like(a), a.sum(axis=0)
    ka.program(twice)(out, a, a)
    np.testing.assert_equal(out, a - old + 2 * (old + 1))
    assert not np.shares_memory(*ka.program(lambda a: (a.sum(axis=0), a.sum(axis=0)))(a))


def centre(out, a):
    lowered = a - a.max(axis=1, keepdims=True)
    squares = lowered * lowered
    out[:] = squares - squares.sum(axis=1, keepdims=True)


@pytest.mark.needs_pass("row-fusion")
def test_nests_over_the_same_rows_are_one_step(steps_of):
    assert sum("step" in step for step in steps_of(centre, numbers((300, 70)), numbers((300, 70), 1))) == 1


@pytest.mark.needs_pass("array-contraction")
def test_a_temporary_of_which_a_row_needs_only_its_own_part_is_never_whole(steps_of):
    def normalise(out, a):
        e = np.floor(np.exp(a - a.min(axis=1, keepdims=True)))
        out[:] = e / e.sum(axis=1, keepdims=True)

    assert steps_of(normalise, numbers((300, 70)), numbers((300, 70), 1)) == ["parallel step, writing out"]


def test_rows_that_read_other_rows_stay_apart(steps_of):
    def mirror(out, a):
        highest = a.max(axis=1, keepdims=True)
        a -= highest
        out[:] = a[::-1] + highest

    assert sum("step" in step for step in steps_of(mirror, numbers((300, 70)), numbers((300, 70), 1))) > 1


@pytest.mark.needs_pass("lagged-fusion")
@pytest.mark.parametrize("shape", [(1001, 70), (70_009,)])
def test_the_copy_of_a_stencil_follows_it_in_the_same_step(steps_of, shape):
    def smooth(u):
        u[1:-1] = u[:-2] - 2 * u[2:]

    first, *_ = (step for step in steps_of(smooth, numbers(shape)) if "step" in step)
    assert re.fullmatch(r"parallel step, writing .*\bu\b.*", first)


def _two_sweeps(u, v):
    v[1:-1, 1:-1] = u[2:, 1:-1] - u[:-2, 2:]
    u[1:-1, 1:-1] = v[2:, :-2] + v[:-2, 1:-1]


def _far_with_a_fold(u, v):
    new = u[:-6] - u[6:]
    v[0, 0] = new.sum()
    u[3:-3] = new


def _kept_and_mirrored(u, v):
    new = u[2:] - u[:-2]
    u[1:-1] = new
    v[1:-1] = new[::-1]


@pytest.mark.parametrize("function", [_two_sweeps, _far_with_a_fold, _kept_and_mirrored])
@pytest.mark.parametrize("shape", [(1033, 70), (9003, 11)])
def test_a_lag_suits_any_layout(function, shape):
    program = ka.program(function)
    for lay in np.asarray, np.asfortranarray, lambda x: x[::-1]:
        ours, theirs = ([lay(numbers(shape, seed)) for seed in (0, 1)] for _ in range(2))
        program(*ours)
        function(*theirs)
        np.testing.assert_equal(ours, theirs)


@ka.kernel
def look_up(out, table, places):
    out[ka.index()] = table[places[ka.index()]]


@pytest.mark.needs_pass("unused-repeats")
def test_a_repeat_leaves_out_a_launch_whose_result_is_not_needed(without_pass):
    def both(table, places):
        first, second = np.empty(len(places)), np.empty(len(places))
        look_up(ka.get_backend(table))(first, table, places, ndrange=len(places))
        look_up(ka.get_backend(table))(second, first, places, ndrange=len(places))
        return first

    program = ka.program(lambda *args: ki.repeatable(both, args, True))
    table = numbers(9).astype(np.float32 if without_pass else np.float64)  # Or they would share a version.
    assert program.explain(table, np.arange(90) % 9).count("launch look_up") == 1


@ka.kernel
def reverse_rows(out, x):
    out[ka.index()] = x[ka.index(), ::-1]


@pytest.mark.needs_pass("launch-copies")
def test_a_launch_converts_what_it_loads_and_stores(steps_of):
    def converted(x):
        out = np.empty(x.shape, np.float32)
        reverse_rows(ka.get_backend(x))(out, x.astype(np.float32), ndrange=len(x))
        return out.astype(np.float16)

    assert steps_of(converted, numbers((200, 100)) / 3)[1:] == ["launch reverse_rows"]


def test_a_copy_stays_if_its_source_changes_or_has_other_strides(steps_of):
    def in_place(x):
        reverse_rows(ka.get_backend(x))(x, x.copy(), ndrange=len(x))

    def turned(x):
        reverse_rows(ka.get_backend(x))(out := np.empty_like(x), x.T.copy(), ndrange=len(x))
        copy = out.copy()
        out[0] = 9
        return copy, out

    for function in (in_place, turned):
        assert "parallel step" in " ".join(steps_of(function, numbers((150, 150))))


@pytest.mark.needs_pass("batching")
def test_independent_trips_share_their_launches(steps_of):
    @ka.kernel
    def square(y, x):
        y[ka.index()] = x[ka.index()] ** 2

    def squares(row):
        y = np.empty_like(row)
        square(ka.get_backend(row))(y, row, ndrange=len(row))
        return y.sum()

    def gradients(x):
        y = np.empty_like(x)
        for k in range(len(x)):
            ki.independent(k, (y,))
            y[k] = ka.grad(squares)(x[k])
        return y

    steps = steps_of(gradients, numbers((30, 100)))
    assert any("adjoint(square)" in step for step in steps) and not any(
        step.startswith("repeat") for step in steps
    )
