"""Fuzzed kernels keep their signatures through the text form."""

import random

import fuzz_barriers
import fuzz_compare
import fuzz_programs
import fuzz_text
import pytest

from kernelcompiler import Version
from kernelcompiler.ir.compiled import Compiled


@pytest.mark.parametrize("backend", ["cpu", "simulated"])
@pytest.mark.parametrize(("kind", "seed"), [(fuzz_programs, 110), (fuzz_barriers, 110)])
def test_a_signature_comes_back_from_its_text(kind, seed, backend, monkeypatch):
    initialise, seen = Version.__init__, []

    def through_text(self, program, guards, name):
        text, objects = Compiled(program.kernel, guards).to_text()
        parsed = Compiled.parse(text, objects)
        fuzz_text.Matcher().match((program.kernel, guards), tuple(parsed))
        assert Compiled.parse(text).to_text()[0] == text
        seen.append(parsed)
        initialise(self, program, parsed.guards, name)

    monkeypatch.setattr(Version, "__init__", through_text)
    assert fuzz_compare.compare(kind.generate(random.Random(seed)), [backend]) is None
    assert seen
