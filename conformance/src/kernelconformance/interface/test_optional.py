"""Values whose very sort depends on the data: None or a result, or one of several objects."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

import kernelinterface as ki


class State(enum.Enum):
    SEARCHING, FOUND = 1, 2


@dataclass
class Hit:
    distance: Any
    normal: Any


def intersect(x, k):
    if x > 0:
        return Hit(x, np.array([x, k], x.dtype))


def find(row, wanted):
    return next((k for k, x in enumerate(row) if x == wanted), None)


def nearest(row):
    best, state = None, State.SEARCHING
    for k, x in enumerate(row):
        if (hit := intersect(x, k)) and (best is None or hit.distance < best.distance):
            best, state = hit, State.FOUND
    total = np.zeros(2, row.dtype) + sum(row[k : k + 2] for k in range(2) if row[k] < 0)
    return -1 if best is None else best.normal[1], state.value, find(row, 2) or -1, *total


def search(out, rows, mistake):
    i = ki.get_global_id().x
    out[i] = nearest(rows[i])
    if mistake == 1:
        out[i, find(rows[i], 2)] = 0
    if mistake == 2:
        out[i, 0] = intersect(rows[i, 0], 0).distance


ROWS = np.random.default_rng(0).integers(-5, 4, (37, 3), np.int32)


def test_a_search_gives_its_result_or_none(device):
    out = device.output((len(ROWS), 5), np.int32)
    device.run(search, out, device.put(ROWS), 0, items=len(ROWS))
    device.expect(out, [nearest(row) for row in ROWS])


def test_using_none_raises(device):
    out, rows = device.output((len(ROWS), 5), np.int32), device.put(ROWS)
    for mistake, error in ((1, TypeError), (2, AttributeError)):
        with device.raises(error, match="None"):
            device.run(search, out, rows, mistake, items=len(ROWS))
