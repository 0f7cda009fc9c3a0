"""Launches go by their names in PyTorch's profiler, and are left alone while that is off."""

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

torch = pytest.importorskip("torch")


def test_warm_launches_and_algorithms_are_named_only_while_it_runs():
    @ka.kernel
    def triple(a):
        a[ka.index()] *= 3

    def square(x):
        return x * x

    bound, array, tensor = triple(ka.backend("cpu")), np.zeros(8), torch.ones(8)
    for _ in range(200):
        bound(array, ndrange=8), ka.map(square, array)
    assert not ki.Launcher.interceptors
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as theirs:
        with ka.profile() as ours:
            bound(array, ndrange=8), bound(tensor, ndrange=8), ka.map(square, array)
    assert not ki.Launcher.interceptors and tensor.tolist() == [3] * 8
    counts = {event.key: event.count for event in theirs.key_averages()}
    assert {record.name: record.calls for record in ours.kernels} == {"triple": 2, "map(square)": 1}
    assert (counts["triple"], counts["map(square)"]) == (2, 1)
