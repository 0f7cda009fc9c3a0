"""A quick seeded run of the fuzzer of derivatives. `campaign.py --kind derivatives` makes long runs."""

import random
import subprocess
import sys

import fuzz_derivatives
import pytest
from fuzz_derivative_programs import generate

import kernelabstractions as ka

_LONGEST = 700
"""In characters. Longer cases take seconds to compile."""


def case(sort, seed):
    stream = random.Random(seed)
    texts = (generate(stream) for _ in range(1000))
    return next(text for text in texts if f"'sort': {sort!r}" in text and text.index("CASE") <= _LONGEST)


@pytest.mark.parametrize("sort", ["kernel", "arrays", "launches"])
@pytest.mark.parametrize(("seed", "backend"), list(enumerate(["cpu"] * 2 + ["debug"] * 6)))
def test_derivatives_agree(sort, seed, backend):
    text, notes = case(sort, seed), []
    finding = fuzz_derivatives.compare(text, [backend], notes)
    assert finding is None, fuzz_derivatives.script(text, backend, finding) + finding.detail
    assert not [note for note in notes if "refused" in note], text


SQUARES = """\
def f(x, y):
    y *= 2
    return (x * x).sum() + y[0]

CASE = {"function": "f", "sort": "arrays", "n": 5, "m": 2, "trips": 2, "result": ("",), "varied": ["x", "y"],
        "checks": ["forward", "reverse"], "reverse": "grad", "seed": 0}
"""


def test_a_wrong_gradient_is_caught_and_shrunk(monkeypatch, tmp_path):
    assert fuzz_derivatives.compare(SQUARES, ["debug"]) is None
    grad = ka.grad

    def halved(f, argnums):
        right = grad(f, argnums)
        if isinstance(argnums, int):
            return lambda *args: ka.to_numpy(right(*args)) / 2
        return lambda *args: tuple(ka.to_numpy(part) / 2 for part in right(*args))

    monkeypatch.setattr(ka, "grad", halved)
    text, finding = fuzz_derivatives.smallest(SQUARES, fuzz_derivatives.compare(SQUARES, ["debug"]), 10)
    assert finding.kind == "identity: wrong values"
    assert "y *= 2" not in text
    # Its own process has the right `grad`.
    (script := tmp_path / "case.py").write_text(fuzz_derivatives.script(text, "debug", finding))
    subprocess.run([sys.executable, script], check=True)
