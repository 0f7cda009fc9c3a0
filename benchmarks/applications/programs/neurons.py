"""A network of integrate-and-fire neurons, of which a few spike at each step."""

from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT = "neuroscience", True, Sizes(300, 100_000, 2_000_000), ("spikes", 2e-3)
NUMBA = {"deliver": {"serial": True}}
F = np.float32
LEAK, PER_UNIT, RESTING = F(0.95), F(1 / 1024), 3


@ka.kernel
def integrate(potential, resting, fired, spikes, arriving, drive):
    n = ka.index()
    current = arriving[n]
    arriving[n] = 0
    fired[n] = False
    if resting[n] > 0:
        resting[n] -= 1
    else:
        v = LEAK * potential[n] + drive[n] + PER_UNIT * F(current)
        if v > 1:
            v = F(0)
            resting[n], fired[n] = RESTING, True
            spikes[n] += 1
        potential[n] = v


@ka.kernel
def deliver(arriving, fired, starts, targets, weights):
    n = ka.index()
    if fired[n]:
        for synapse in range(starts[n], starts[n + 1]):
            arriving[targets[synapse]] += weights[synapse]


C = """
kernel void integrate(RANGE1, OUT(float) potential, OUT(int) resting, OUT(char) fired, OUT(int) spikes,
        OUT(int) arriving, IN(float) drive) {
    INDEX1(n)
    int current = arriving[n];
    arriving[n] = 0, fired[n] = 0;
    if (resting[n] > 0) {
        resting[n]--;
    } else {
        float v = 0.95f * potential[n] + drive[n] + current * (1.0f / 1024);
        if (v > 1) v = 0, resting[n] = 3, fired[n] = 1, spikes[n]++;
        potential[n] = v;
    }
}
kernel void deliver(RANGE1, OUT(int) arriving, IN(char) fired, IN(int) starts, IN(int) targets,
        IN(int) weights) {
    INDEX1(n)
    if (fired[n])
        for (int s = starts[n]; s < starts[n + 1]; s++) atomic_add(&arriving[targets[s]], weights[s]);
}
"""


def make(n):
    rng, zeros = np.random.default_rng(0), np.zeros(n, np.int32)
    starts = np.concatenate([[0], rng.integers(10, 90, n).cumsum()]).astype(np.int32)
    return SimpleNamespace(
        n=n,
        potential=rng.random(n, F),
        drive=rng.uniform(0.04, 0.07, n).astype(F),
        fired=zeros.astype(bool),
        starts=starts,
        targets=rng.integers(0, n, starts[-1], np.int32),
        weights=rng.integers(-8, 8, starts[-1], np.int32),
        **dict.fromkeys(("resting", "spikes", "arriving"), zeros),
    )


def run(launch, d):
    for _ in range(40):
        launch(integrate, (d.n,), d.potential, d.resting, d.fired, d.spikes, d.arriving, d.drive)
        launch(deliver, (d.n,), d.arriving, d.fired, d.starts, d.targets, d.weights)
