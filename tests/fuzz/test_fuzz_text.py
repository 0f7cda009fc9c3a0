"""A quick seeded run of `fuzz_text`: the text form loses nothing, at any stage of any pipeline."""

import random

import fuzz_barriers
import fuzz_compare
import fuzz_programs
import fuzz_text
import pytest

from kernelcompiler import ir


@pytest.mark.parametrize("backend", ["debug", "cpu", "simulated", "simulated@serial"])
@pytest.mark.parametrize(("kind", "seed"), [(fuzz_programs, 100), (fuzz_programs, 101), (fuzz_barriers, 100)])
def test_parsed_kernels_agree_with_python(kind, seed, backend):
    with fuzz_text.through_text() as stages:
        assert fuzz_compare.compare(kind.generate(random.Random(seed)), [backend]) is None
    assert stages


@pytest.mark.parametrize("lost", [" may_race=True", " is_update=True", " !1", "-"])
def test_a_lossy_printer_is_caught(lost, monkeypatch):
    kernel = ir.parse("""
        kernel extents=[1]
          global @a: f32 may_race=True
          scope is_update=True
            store @a, 0, -nan !1
        position !1 'file' 'function' 1 0 None None
    """)
    to_text = ir.to_text
    monkeypatch.setattr(ir, "to_text", lambda *a, **k: to_text(*a, **k).replace(lost, "", 1))
    with pytest.raises(AssertionError, match="became"):
        fuzz_text.round_trip(kernel)
