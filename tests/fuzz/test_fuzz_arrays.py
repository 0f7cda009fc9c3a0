"""A quick seeded run of the fuzzer of whole arrays. `campaign.py --kind arrays` makes long runs."""

import random

import fuzz_arrays
import fuzz_compare
import fuzz_text
import pytest
from fuzz_array_programs import generate

import kernelabstractions as ka
from kernelabstractions_debug import with_passes
from kernelcompiler.passes.arrays import fusion

_LONGEST = 260
"""In characters. Longer programs take seconds to compile."""


def program(seed):
    stream = random.Random(seed)
    texts = (generate(stream) for _ in range(1000))
    return next(text for text in texts if text.index("TYPE") - text.index("def kernel") <= _LONGEST)


COUNTS = {"debug": 5, "passes": 7, "cpu": 5, "cpu+teams": 3, "cpu@avx2+heap": 2}
COUNTS |= {"simulated": 1, "simulated+teams": 4, "simulated@plain+heap": 2}
SHARES = [name for name, count in COUNTS.items() for _ in range(count)]


@pytest.mark.parametrize(("seed", "backend"), list(enumerate(SHARES)))
def test_whole_arrays_agree_with_numpy(seed, backend):
    assert fuzz_arrays.compare(program(seed), [backend]) is None, program(seed)


def test_opencl_agrees_with_numpy():
    try:
        fuzz_compare.open_backend("opencl")
    except ka.BackendError:
        pytest.skip("no OpenCL driver")
    assert fuzz_arrays.compare(program(100), ["opencl"]) is None


SHIFTS = """\
def kernel(a, b, c, p):
    i = ka.index()
    u = np.ones(p[i, 2] + 1, T)
    a[i, 1:] = b[i, :-1] * a[i].max()
    c[i] = u.sum() + (a[i] + a[i, ::-1])[p[i, 3]]
    u[0] = 2
    c[i] += u.sum()

TYPE = 'float32'
LAUNCHES = [
    {'items': 3, 'n': 96, 'm': 2, 's': 0, 'layout': 'dense', 'overlap': 0, 'seed': 1, 'disjoint': False}
]
"""


@pytest.mark.parametrize("backend", ["debug", "cpu", "simulated"])
def test_the_text_form_loses_nothing_of_them(backend):
    with fuzz_text.through_text() as stages:
        assert fuzz_arrays.compare(SHIFTS, [backend]) is None
    assert stages


def test_a_masked_store_of_narrow_elements_reaches_the_heap():
    text = SHIFTS.replace("p[i, 2] + 1", "p[i, 2] + 50").replace("u[0] = 2", "u[::3] = 2")
    assert fuzz_arrays.compare(text.replace("float32", "int16"), ["cpu@avx2+heap", "cpu+heap"]) is None


def test_a_fusion_that_ignores_overlap_is_caught(monkeypatch):
    monkeypatch.setattr(fusion._Search, "_changes", lambda self, top: iter(()))
    monkeypatch.setattr(fuzz_arrays, "open_backend", lambda name: with_passes())
    assert fuzz_arrays.compare(SHIFTS, ["faulty"]).kind == "wrong values"
