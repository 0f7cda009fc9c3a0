"""Each line of `idioms.txt` does on device arrays what it does on NumPy's, also once it is replayed.

They run on the debug backend, or on the one that `--backend` names.
"""

import ast
from pathlib import Path

import numpy as np
import pytest

import kernelabstractions as ka
from kernelinterface import _replay

LINES = (Path(__file__).parent / "idioms.txt").read_text("utf-8").splitlines()
IDIOMS = [line for line in LINES if not line.startswith("#")]


def host_arrays(seed):
    random = np.random.default_rng(seed)

    def floats(*shape):
        return random.normal(size=shape).astype(np.float32)

    return {
        **{"x": floats(12), "y": floats(12), "A": floats(5, 6), "T": floats(2, 3, 4)},
        "z": floats(12) + 1j * floats(12),
        "n": np.where(np.arange(12) % 5 == 1, np.nan, floats(12)),
        "m": np.arange(12) % 3 != seed % 3,
        "k": random.permutation(np.arange(12, dtype=np.int32) // 2 * 3 - 4),
        "u": random.integers(0, 256, 12, np.uint8),
        "K": random.integers(-4, 5, (5, 6), np.int32),
        "idx": random.permutation([3, 0, 3, 11, 7, 0, 3]),
        "rows": random.permutation([4, 0, -1, 2]),
        "cols": random.permutation([1, 5, 1, 0]),
        "wide": np.zeros(40_000, np.float32),
        "records": np.array([(k + seed, k / 2) for k in range(3)], "i2, f4"),
        "days": np.arange(seed, seed + 3).astype("M8[D]"),
    }


def outcome(idiom, arrays):
    """Its value, or the class of its error."""
    mode = "eval" if isinstance(ast.parse(idiom).body[0], ast.Expr) else "exec"
    try:
        with np.errstate(all="ignore"):
            value = eval(compile(idiom, "idiom", mode), {"np": np}, dict(arrays))
        ka.synchronize(ka.get_backend(arrays["x"]))
    except (IndexError, OverflowError, TypeError, ValueError) as error:
        return next(
            cls for cls in (IndexError, OverflowError, TypeError, ValueError) if isinstance(error, cls)
        )
    return value


def assert_alike(actual, expected):
    if isinstance(expected, tuple | list):
        assert isinstance(actual, list) == isinstance(expected, list)
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert isinstance(actual, ka.DeviceArray if isinstance(expected, np.ndarray) else np.generic)
        actual = np.asarray(ka.to_numpy(actual))
        if expected.dtype.kind in "fc":
            tolerance = 32 * np.finfo(np.float16 if expected.itemsize == 2 else np.float32).eps
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert actual == expected


@pytest.fixture
def backend(backend):
    return ka.backend("debug") if backend.capabilities.host_arrays else backend


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("idiom", IDIOMS)
def test_idiom(backend, monkeypatch, idiom):
    monkeypatch.setattr(_replay, "_LONGEST_WAIT", 1)  # The first call is recorded.
    for seed in range(2):
        host = host_arrays(seed)
        device = {name: ka.asarray(backend, array) for name, array in host.items()}
        actual, expected = outcome(idiom, device), outcome(idiom, host)
        assert_alike(actual, expected)
        if not isinstance(expected, type):
            assert_alike(tuple(device.values()), tuple(host.values()))
