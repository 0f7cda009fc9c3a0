"""The time of a call that queues work on a GPU."""

import time

import torch

_WAIT = 2_000_000
"""Cycles for each call, in which the host can queue it."""


def device_time(run, calls=5, rounds=1):
    """The calls are queued behind a wait, so the host's part does not show unless it is very long."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for _ in range(rounds):
        torch.cuda._sleep(calls * _WAIT)
        start.record()
        for _ in range(calls):
            run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / calls)
    return min(times)


def wall_time(run, calls=20):
    """As in a loop, where the host or the device is the slower."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls
