"""Backends and device arrays that earlier versions pickled still load."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import kernelabstractions as ka

STORED = Path(__file__).parent / "stored"
WRITER = runpy.run_path(str(STORED / "write.py"))


@pytest.mark.parametrize("commit", ["4a223db", "ffd455c"])
@pytest.mark.parametrize("key", WRITER["BACKENDS"])
def test_what_was_stored_loads_whole(commit, key):
    name, options = WRITER["BACKENDS"][key]
    try:
        backend = ka.backend(name, **options)
    except ka.BackendError as error:
        pytest.skip(str(error))
    loaded = pickle.loads(pickle.loads((STORED / f"{commit}.pickle").read_bytes())[key])
    assert loaded.pop("backend") is backend
    assert set(loaded) == ({"device"} if key == "debug" else {"device", "unified"})
    for arrays in loaded.values():
        for what, expected in WRITER["arrays"](np.array).items():
            assert ka.get_backend(arrays[what]) is backend
            np.testing.assert_array_equal(ka.to_numpy(arrays[what]), expected, what, strict=True)
        arrays["whole"].fill(7)
        assert (ka.to_numpy(arrays["the same again"]) == 7).all()
