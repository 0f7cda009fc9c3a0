"""A quick seeded run of the fuzzer of large ints. `campaign.py --kind integers` makes long runs."""

import random

import fuzz_integers
import pytest

from kernelcompiler.passes.integers import exact, words


def findings(seeds, backends):
    texts = (fuzz_integers.generate(random.Random(seed)) for seed in seeds)
    return ((text, finding) for text in texts if (finding := fuzz_integers.compare(text, backends)))


@pytest.mark.parametrize(("backend", "seeds"), [("debug", range(40)), ("cpu", range(40, 50))])
def test_large_ints_agree_with_python(backend, seeds):
    assert next(findings(seeds, [backend]), None) is None


def test_a_missing_check_is_caught(monkeypatch):
    monkeypatch.setattr(exact._Exact, "_check", lambda self, *args: None)
    assert any(finding.kind == "wrong values" for _, finding in findings(range(100, 200), ["debug"]))


def test_a_needless_error_is_caught(monkeypatch):
    def refuse(self, value, modulus, require):
        require(value)
        return self.low(value)

    monkeypatch.setattr(words.Words, "congruent", refuse)
    assert any(
        finding.kind == "needless OverflowError" for _, finding in findings(range(200, 300), ["debug"])
    )
