"""Kernels of `__main__` under multiprocessing, with arguments whose classes go by name."""

import enum
import multiprocessing
import sys
from dataclasses import dataclass

import numpy as np

import kernelabstractions as ka

BIAS = 0


class Mode(enum.Enum):
    ADD = 1
    MULTIPLY = 2


@dataclass
class Settings:
    mode: Mode
    amount: int


@ka.kernel
def apply(x, settings, finish):
    i = ka.index()
    if isinstance(settings, Settings) and settings.mode is Mode.MULTIPLY:
        x[i] = finish(x[i] * settings.amount) + BIAS
    else:
        x[i] = finish(x[i] + settings.amount) + BIAS


def negate(x):
    return -x


def work(bound, x, *args):
    bound(x, *args, ndrange=len(x))
    return x.tolist()


if __name__ == "__main__":
    bound = apply(ka.backend("cpu"))
    work(bound, np.arange(3), Settings(Mode.ADD, 1), negate)
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        BIAS = 100  # No child has this value but from the pickle.
        print(pool.starmap(work, [(bound, np.arange(3), Settings(mode, 5), negate) for mode in Mode]))
