"""Sizes that keep changing cost few versions, and a warning only where the user can act on it."""

import dataclasses
import operator
import warnings

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions._algorithms import teams
from kernelabstractions._algorithms.columns import prepare
from kernelabstractions._algorithms.lines import lines_of
from kernelabstractions_debug import with_passes

pytestmark = pytest.mark.filterwarnings("error::kernelinterface.RecompileWarning")


def compilations(notes):
    return [measurement.kernel.name for measurement in notes if measurement.kind == "compile"]


class Notes(ki.Observer, list):
    note = list.append


@pytest.mark.parametrize("name", ["lt", "le", "gt", "ge", "eq", "ne"])
@pytest.mark.parametrize("bound", [5, -(2**63), 2**63 - 1])
def test_a_static_comparison_has_a_version_for_each_side_of_its_bound(name, bound):
    compare = getattr(operator, name)

    @ka.kernel
    def answer(out, n):
        out[0] = ki.static(compare(n, bound))

    backend, out = with_passes(), np.zeros(1, bool)
    numbers = [*range(-3, 14), -(2**63), 1 - 2**63, 2**63 - 2, 2**63 - 1]
    with Notes() as notes:
        for n in numbers + numbers[::-1]:
            answer(backend)(out, n, ndrange=1)
            assert out[0] == compare(n, bound), n
    assert len(compilations(notes)) <= 2 + (name in ("eq", "ne"))


def test_a_static_comparison_of_two_arguments_follows_both():
    @ka.kernel
    def answer(out, m, n):
        out[0] = ki.static(m < n)

    backend, out = with_passes(), np.zeros(1, bool)
    for m, n in np.ndindex(4, 4):
        answer(backend)(out, m, n, ndrange=1)
        assert out[0] == (m < n)


@pytest.mark.parametrize(
    "call",
    [
        lambda backend, n: ka.searchsorted(ka.asarray(backend, np.arange(n)), ka.zeros(backend, 2, int)),
        lambda backend, n: ka.unique(ka.zeros(backend, (2, n), np.int8), axis=0),
    ],
    ids=["searchsorted", "unique"],
)
def test_an_algorithm_is_not_compiled_for_each_length(call):
    backend = ka.backend("debug")
    call(backend, 5)  # Shorter rows have layouts of their own.
    with Notes() as notes:
        for n in range(6, 18):
            call(backend, n)
    assert not compilations(notes)


@pytest.fixture
def gpu(monkeypatch):
    backend = ka.backend("debug")
    monkeypatch.setattr(
        backend, "capabilities", dataclasses.replace(backend.capabilities, serial_groups=False)
    )
    return backend


def test_folds_on_a_gpu_have_few_sizes_of_block(gpu):
    sizes = set()
    for rows in (1, 100, 3000, 100_000):
        for length in np.geomspace(8, 1 << 20, 150, dtype=int).tolist():
            _, columns, shape = prepare(np.broadcast_to(np.float32(0), (rows, length)))
            plan = teams.teams_for(gpu, lines_of(columns, shape, [1], np.float32(0)), True)
            assert (plan.blocks - 1) * plan.size < length <= plan.blocks * plan.size
            sizes.add(plan.size)
    assert len(sizes) <= 13


def test_what_an_algorithm_chooses_to_specialise_on_is_no_cause_for_a_warning(gpu, monkeypatch):
    monkeypatch.setattr("kernelcompiler.runtime.history._WARN_AFTER", 2)
    for length in (9, 20, 40):
        assert ka.reduce(np.add, ka.ones(gpu, length, np.int64)) == length


def test_what_a_users_function_needs_in_an_algorithm_is(monkeypatch):
    monkeypatch.setattr("kernelcompiler.runtime.history._WARN_AFTER", 2)
    x = ka.zeros(ka.backend("debug"), 1, int)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for width in (1, 2, 3):
            ka.foreach_index(lambda i: len(ki.private(width, np.int8)), x)  # noqa: B023
    assert ["width" in str(warning.message) for warning in caught] == [True]
