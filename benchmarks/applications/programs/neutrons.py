"""Monte Carlo transport of neutrons through a layered shield, in energy groups."""

import math
from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT = "nuclear engineering", True, Sizes(300, 60_000, 8_000_000), ("flux", 1e-6)
NUMBA = {"follow": {"privatise": ["flux"]}}
LAYERS, GROUPS = 40, 32


def draw(state):
    state = (state * 1664525 + 1013904223) & 0xFFFFFFFF
    return state, (state + 0.5) / 4294967296.0


@ka.kernel
def follow(flux, seeds, material, total, absorption):
    n = ka.index()
    state, x, mu, layer, group = int(seeds[n]), 0.0, 1.0, 0, 0
    while 0 <= layer < LAYERS:
        m = material[layer]
        state, u = draw(state)
        flight = -math.log(u) / total[m, group]
        to_edge = ((layer + 1 if mu > 0 else layer) - x) / mu
        flux[layer, group] += min(flight, to_edge)
        if to_edge < flight:
            x += to_edge * mu
            layer += 1 if mu > 0 else -1
        else:
            x += flight * mu
            state, u = draw(state)
            if u < absorption[m, group]:
                break
            state, u = draw(state)
            mu = 2 * u - 1
            if u < 0.4:
                group = min(group + 1, GROUPS - 1)


C = """
#define LAYERS 40
#define GROUPS 32
HELPER double draw(uint *state) {
    *state = *state * 1664525u + 1013904223u;
    return (*state + 0.5) / 4294967296.0;
}
kernel void follow(RANGE1, OUT(double) flux, IN(uint) seeds, IN(int) material, IN(double) total,
        IN(double) absorption) {
    INDEX1(n)
    uint state = seeds[n];
    double x = 0, mu = 1;
    int layer = 0, group = 0;
    while (0 <= layer && layer < LAYERS) {
        int at = material[layer] * GROUPS + group;
        double flight = -log(draw(&state)) / total[at], to_edge = ((mu > 0 ? layer + 1 : layer) - x) / mu;
        add_double(&flux[layer * GROUPS + group], fmin(flight, to_edge));
        if (to_edge < flight) {
            x += to_edge * mu;
            layer += mu > 0 ? 1 : -1;
        } else {
            x += flight * mu;
            if (draw(&state) < absorption[at]) break;
            double u = draw(&state);
            mu = 2 * u - 1;
            if (u < 0.4) group = min(group + 1, GROUPS - 1);
        }
    }
}
"""


def make(n):
    rng = np.random.default_rng(0)
    return SimpleNamespace(
        n=n,
        flux=np.zeros((LAYERS, GROUPS)),
        seeds=rng.integers(0, 2**32, n, np.uint32),
        material=rng.integers(0, 4, LAYERS, np.int32),
        total=rng.uniform(0.2, 1.5, (4, GROUPS)),
        absorption=rng.uniform(0.005, 0.05, (4, GROUPS)),
    )


def run(launch, d):
    launch(follow, (d.n,), d.flux, d.seeds, d.material, d.total, d.absorption)
