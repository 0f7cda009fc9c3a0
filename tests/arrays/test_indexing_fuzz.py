"""Random keys read, assign and accumulate on device arrays as they do on NumPy's."""

import numpy as np
import pytest

import kernelabstractions as ka


def random_key(random, shape):
    """It is nearly always valid."""
    key, axis, chosen = [], 0, tuple(random.integers(0, 4, random.integers(3)))
    while axis < len(shape) and random.random() < 0.9:
        extent, width = shape[axis], 1
        match random.choice(["int", "slice", "new", "rest", "indices", "indices", "mask"]):
            case "int":
                key.append(int(random.integers(-extent, extent)))
            case "slice":
                key.append(slice(random.choice([None, 1]), None, random.choice([1, -1, 2])))
            case "new":
                key.append(None)
                width = 0
            case "rest" if not any(entry is ... for entry in key):
                key.append(...)
                width = random.integers(len(shape) - axis + 1)
            case "mask":
                width = random.integers(min(len(shape) - axis, 2) + 1)
                key.append(np.asarray(random.random(shape[axis : axis + width]) < 0.6))
            case _:
                own = [random.choice([n, 1]) for n in chosen[random.integers(2) :]] or [1]
                key.append(random.integers(-extent, extent, own))
        axis += width
    return tuple(key)


def assign(x, key, values):
    x[key] = values


@pytest.mark.parametrize("seed", range(2))
def test_random_keys(seed):
    backend, random, valid = ka.backend("debug"), np.random.default_rng(seed), 0
    for _ in range(40):
        host = random.integers(100, size=random.integers(1, 5, random.integers(1, 5)), dtype=np.int32).T
        x, key = ka.asarray(backend, host.T).T, random_key(random, host.shape)
        moved = tuple(
            ka.asarray(backend, k) if type(k) is np.ndarray and random.random() < 0.8 else k for k in key
        )
        try:
            expected = host[key]
        except IndexError:
            with pytest.raises(IndexError):
                x[moved]
                ka.synchronize(backend)
            continue
        if not expected.ndim:
            continue
        np.testing.assert_array_equal(ka.to_numpy(x[moved]), expected, str(key), strict=True)
        for write in (assign, np.add.at, np.multiply.at):
            shape = [random.choice([n, n, 1]) for n in expected.shape[random.integers(3) :]]
            values = random.integers(1, 9, shape, np.int32)
            write(x, moved, ka.asarray(backend, values))
            write(host, key, np.broadcast_to(values, expected.shape))
            np.testing.assert_array_equal(ka.to_numpy(x), host, f"{write.__name__} {key} {shape}")
        valid += 1
    assert valid > 20
