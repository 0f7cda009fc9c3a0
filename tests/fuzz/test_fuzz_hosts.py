"""A quick seeded run of the fuzzer of `ka.program`. `campaign.py --kind host` makes long runs."""

import random

import fuzz_hosts
import pytest
from fuzz_host_programs import SIGNATURE, generate

from kernelcompiler.passes.arrays import fusion

_LONGEST = 500
"""In characters. Longer programs take seconds to compile."""


def program(seed):
    stream = random.Random(seed)
    texts = (generate(stream) for _ in range(1000))
    return next(text for text in texts if text.index("TYPE") <= _LONGEST)


@pytest.mark.parametrize(("seed", "backend"), list(enumerate(["cpu"] * 5 + ["debug"] * 5)))
def test_programs_agree_with_their_functions(seed, backend):
    assert fuzz_hosts.compare(program(seed), [backend]) is None, program(seed)


SHIFTS = f"""\
def program({SIGNATURE}):
    a = x + 1
    y[:] = 0
    return a + z

TYPE = 'int64'
LOWERED = True
CALLS = [{{'n': 70, 'm': 1, 'k': 1, 's': 0, 'captured': 0, 'layout': 'dense', 'overlap': 1, 'seed': 0}}]
"""


def test_a_fusion_that_ignores_overlap_is_caught(monkeypatch):
    assert fuzz_hosts.compare(SHIFTS, ["cpu"]) is None
    monkeypatch.setattr(fusion._Search, "_changes", lambda self, top: iter(()))
    assert fuzz_hosts.compare(SHIFTS, ["cpu"]).kind == "wrong values"
