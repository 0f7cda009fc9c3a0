"""Arrays of structured dtypes."""

import numpy as np
import pytest

import kernelinterface as ki

from .._compare import assert_same
from .._values import sample

FIELDS = [
    ("flag", np.bool_),
    ("mass", np.float32),
    ("kind", np.int16),
    ("position", np.float32, 3),
    ("cell", [("id", np.uint64), ("rank", np.int8)]),
]
LAYOUTS = pytest.mark.parametrize(
    "dtype",
    [pytest.param(np.dtype(FIELDS), marks=pytest.mark.quick), np.dtype(FIELDS, align=True)],
    ids=["packed", "aligned"],
)


def columns(records):
    cell = records["cell"]
    return {name: records[name] for name in ("flag", "mass", "kind", "position")} | {
        f"cell.{name}": cell[name] for name in cell.dtype.names
    }


def particles(dtype, seed):
    records = np.zeros(21, dtype)
    for k, column in enumerate(columns(records).values()):
        column[...] = sample(column.shape, column.dtype, seed + k)
    return records


def move(i, records, copies):
    record = records[i]
    copies[i] = record
    if record["flag"]:
        record["mass"] += records["kind"][i]
    record["position"][i % 3] = -1
    record["position"] *= 2
    records[i]["cell"]["id"] <<= 33
    records["cell"]["rank"][i] = record["cell"]["rank"] // -2
    records["flag"][i] = record["mass"] > 50


def move_each(records, copies):
    move(ki.get_global_id().x, records, copies)


@LAYOUTS
def test_fields_are_read_and_written(device, dtype):
    expected = particles(dtype, 0), particles(dtype, 10)
    records, copies = map(device.put, expected)
    device.run(move_each, records, copies[::-1], items=21)
    for i in range(21):
        move(i, expected[0], expected[1][::-1])
    for actual, wanted in zip(device.get((records, copies)), expected):
        for (name, column), other in zip(columns(actual).items(), columns(wanted).values()):
            assert_same(column, other, f"the field {name}")


def weigh(mass, ids):
    i = ki.get_global_id().x
    mass[i] += np.float32(ids[i])


@LAYOUTS
def test_a_field_is_an_argument_even_if_misaligned(device, dtype):
    expected = particles(dtype, 0)
    records = device.put(expected)
    device.run(weigh, records["mass"], records["cell"]["id"], items=21)
    expected["mass"] += expected["cell"]["id"].astype(np.float32)
    for (name, column), other in zip(columns(device.get(records)).items(), columns(expected).values()):
        assert_same(column, other, f"the field {name}")
