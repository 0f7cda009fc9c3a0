"""Pricing American puts on binomial lattices, one option to an item."""

import math
from types import SimpleNamespace

import numpy as np

import kernelabstractions as ka

from ...workloads import Sizes

FIELD, IRREGULAR, SIZES, RESULT, NUMBA = "finance", False, Sizes(20, 8192, 500_000), ("prices", 1e-10), {}
STEPS, RATE = 100, 0.03


@ka.kernel
def price(prices, spot, strike, years, volatility):
    o = ka.index()
    values = ka.private(STEPS + 1, np.float64)
    exercise = ka.private(2 * STEPS + 1, np.float64)
    dt = years[o] / STEPS
    up, growth = math.exp(volatility[o] * math.sqrt(dt)), math.exp(RATE * dt)
    rise = (growth - 1 / up) / (up - 1 / up) / growth
    fall = 1 / growth - rise
    level = spot[o] * math.exp(-STEPS * volatility[o] * math.sqrt(dt))
    for k in range(2 * STEPS + 1):
        exercise[k] = max(strike[o] - level, 0.0)
        level *= up
    for k in range(STEPS + 1):
        values[k] = exercise[2 * k]
    for step in range(1, STEPS + 1):
        for k in range(STEPS + 1 - step):
            values[k] = max(fall * values[k] + rise * values[k + 1], exercise[2 * k + step])
    prices[o] = values[0]


C = """
#define STEPS 100
kernel void price(RANGE1, OUT(double) prices, IN(double) spot, IN(double) strike, IN(double) years,
        IN(double) volatility) {
    INDEX1(o)
    double values[STEPS + 1], exercise[2 * STEPS + 1], dt = years[o] / STEPS;
    double up = exp(volatility[o] * sqrt(dt)), growth = exp(0.03 * dt);
    double rise = (growth - 1 / up) / (up - 1 / up) / growth, fall = 1 / growth - rise;
    double level = spot[o] * exp(-STEPS * volatility[o] * sqrt(dt));
    for (int k = 0; k <= 2 * STEPS; k++, level *= up) exercise[k] = fmax(strike[o] - level, 0.0);
    for (int k = 0; k <= STEPS; k++) values[k] = exercise[2 * k];
    for (int step = 1; step <= STEPS; step++)
        for (int k = 0; k <= STEPS - step; k++)
            values[k] = fmax(fall * values[k] + rise * values[k + 1], exercise[2 * k + step]);
    prices[o] = values[0];
}
"""


def make(n):
    rng = np.random.default_rng(0)
    bounds = {"spot": (80, 120), "strike": (80, 120), "years": (0.2, 2), "volatility": (0.1, 0.5)}
    return SimpleNamespace(
        n=n, prices=np.zeros(n), **{name: rng.uniform(*b, n) for name, b in bounds.items()}
    )


def run(launch, d):
    launch(price, (d.n,), d.prices, d.spot, d.strike, d.years, d.volatility)
