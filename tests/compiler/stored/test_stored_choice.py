"""Of several versions on disk, a process takes the one that it would have compiled."""

import warnings

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions_debug import with_passes
from kernelcompiler.runtime import cache, stored

pytestmark = pytest.mark.stores_versions

SCALE = """
@ka.kernel
def k(a, n: ka.Static):
    a[ka.index()] += n
"""


@pytest.mark.filterwarnings("ignore::kernelinterface.RecompileWarning")
def test_many_versions_stand_side_by_side_and_each_is_found_in_a_few_reads(processes, monkeypatch):
    cases = [(dtype, n) for dtype in (np.int32, np.float32) for n in range(8)]
    kernel, backend = processes.load(SCALE).k, with_passes()
    for dtype, n in cases:
        kernel(backend)(np.zeros(4, dtype), n, ndrange=4)
    kernel, backend, reads, read = processes.load(SCALE).k, with_passes(), [], cache.read
    monkeypatch.setattr(cache, "read", lambda key: reads.append(key) or read(key))
    for dtype, n in reversed(cases):
        kernel(backend)(a := np.zeros(100, dtype), n, ndrange=100)
        assert (a == n).all()
    assert not processes.translations and len(reads) <= 3 * len(cases)


def test_a_full_path_of_the_tree_still_takes_the_newest(processes, monkeypatch):
    monkeypatch.setattr(stored, "_MAX_DEPTH", 1)
    assert [processes.run(f"N = {n}", "lib.N") for n in (1, 2, 2)] == [(1, False), (2, False), (2, True)]
    assert len(processes.entries()) == 1


def versions_and_warnings(processes, text, launch, count):
    module, backend = processes.load(text), with_passes()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for turn in range(count):
            launch(module, backend, turn)
    versions = backend.launcher(module.k.function, module.k.options).versions
    return [version.inspect("ir") for version in versions], [str(each.message) for each in caught]


def rebind(module, backend, turn):
    module.T = turn
    module.k(backend)(a := np.zeros(1), ndrange=1)
    assert a[0] == turn


@pytest.mark.parametrize(
    ("text", "launch", "versions", "warned"),
    [
        ("@ka.kernel\ndef k(a): a[0] = T", rebind, 2, 0),
        ("@ka.kernel\ndef k(a): a[0] = ki.static(T)", rebind, 12, 1),
    ],
    ids=["changing", "static"],
)
def test_hits_make_the_history_that_compiles_made(processes, text, launch, versions, warned):
    cold = versions_and_warnings(processes, text, launch, 12)
    assert tuple(map(len, cold)) == (versions, warned)
    assert versions_and_warnings(processes, text, launch, 12) == cold
    assert not processes.translations


def test_a_number_is_a_constant_until_it_has_changed_in_this_process(processes):
    text = "@ka.kernel\ndef k(a): a[0] = T"
    (changing, _), _ = versions_and_warnings(processes, text, rebind, 2)
    (steady,), _ = versions_and_warnings(processes, text, lambda *given: rebind(*given[:2], 1), 1)
    assert "entry('T'" in changing and "entry('T'" not in steady


def test_a_version_that_assumes_nothing_is_only_taken_once_assumptions_have_kept_failing(
    processes, monkeypatch
):
    monkeypatch.setattr("kernelcompiler.runtime.history._MAX_ASSUMING", 1)
    text = "@ka.kernel\ndef k(a, n): a[ka.index() + n] = 1"

    def launch(module, backend, turn):
        module.k(backend)(np.zeros(8), (1, -5)[turn], ndrange=2)

    cold, _ = versions_and_warnings(processes, text, launch, 2)
    assert versions_and_warnings(processes, text, launch, 2)[0] == cold and not processes.translations
    (fresh,), _ = versions_and_warnings(processes, text, lambda *given: launch(*given[:2], 1), 1)
    assert " index " in cold[1] and fresh not in cold


def test_a_version_for_long_rows_is_not_taken_where_a_compile_would_specialise(processes):
    text, cpu = "@ka.kernel\ndef k(a): a[ka.index()] = 1", type(ka.backend("cpu"))
    seen = []
    for shape in [(64, 64), (80, 100), (2000, 3)]:
        a = np.zeros((shape[0], 200))[:, : shape[1]]
        code = processes.load(text).k(cpu()).inspect(a, ndrange=shape, stage="ir")
        seen.append((code, not processes.translations))
    assert seen[1] == (seen[0][0], True) and seen[2][0] != seen[0][0]


def test_a_version_that_divides_is_not_taken_where_a_compile_would_not(processes):
    text, cpu = (
        "@ka.kernel\ndef k(a, b, n): a[ka.index()] = b[(ka.index() + n) % len(b)]",
        type(ka.backend("cpu")),
    )
    far, near = (
        processes.load(text).k(cpu()).inspect(np.zeros(9), np.zeros(9), n, ndrange=9, stage="ir")
        for n in (100, 1)
    )
    assert " mod " in far and " mod " not in near
