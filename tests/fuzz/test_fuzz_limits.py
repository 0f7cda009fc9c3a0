import random

import fuzz_limits
import pytest
from fuzz_programs import generate


@pytest.mark.parametrize("seed", range(7000, 7006))
def test_programs_agree_when_compiled_as_if_huge(seed, monkeypatch, tmp_path):
    monkeypatch.setenv("KA_CACHE_DIR", str(tmp_path))
    assert fuzz_limits.compare(generate(random.Random(seed)), ["cpu"]) is None
