"""The passes for a GPU's launches of few threads."""

import numpy as np

import kernelabstractions as ka

from ..workloads.workload import Case, close, uniform
from . import gain

_SECTIONS = 12


@ka.kernel
def filter_channels(out, signal, gains):
    """A chain of one-pole filters for each channel, whose gains change with time."""
    i, held = ka.index(), np.zeros(_SECTIONS, np.float32)
    for t in range(len(signal)):
        value = signal[t, i]
        for k in range(_SECTIONS):
            held[k] += gains[t, k] * (value - held[k]) / (1 + abs(held[k]))
            value = held[k]
        out[t, i] = value


@gain("load-pipelining", filter_channels, "cuda")
def _filter_channels():
    signal, gains = uniform((2000, 8192)), 0.5 + np.abs(uniform((2000, _SECTIONS))) / 4
    held, expected = np.zeros((_SECTIONS, 4)), []
    for value, row in zip(signal[:, :4], gains):
        for k in range(_SECTIONS):
            held[k] = value = held[k] + row[k] * (value - held[k]) / (1 + abs(held[k]))
        expected.append(value)
    return Case(
        (np.zeros_like(signal), signal, gains), (8192,), lambda out: close(out[:, :4], np.array(expected))
    )


@ka.kernel
def charge_batteries(levels, supply):
    """Its trips have a loop of their own, so they are neither unrolled nor pipelined."""
    i, level = ka.index(), np.float32(0)
    for t in range(len(supply)):
        level += supply[t, i] / (1 + level)
        while level > 2:
            level -= 1
    levels[i] = level


@gain("trip-prefetching", charge_batteries, "cuda")
def _charge_batteries():
    supply, expected = np.abs(uniform((4000, 8192))), np.zeros(4, np.float32)
    for row in supply[:, :4]:
        expected += row / (1 + expected)
        expected -= expected > 2
    return Case((np.zeros_like(supply[0]), supply), (8192,), lambda out: close(out[:4], expected))
