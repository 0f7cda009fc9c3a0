"""The benchmark's applications agree with their twins in OpenCL C, and the comparison can fail."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import kernelabstractions as ka

PROGRAMS = Path(__file__).parents[2] / "benchmarks/applications/programs"


@pytest.fixture
def race(monkeypatch):
    monkeypatch.syspath_prepend(PROGRAMS.parents[2])
    return importlib.import_module("benchmarks.applications.race")


@pytest.mark.parametrize("name", sorted(path.stem for path in PROGRAMS.glob("[!_]*.py")))
def test_the_cpu_backend_agrees_with_c(race, name, opencl):
    application = race.ALL[name]
    data = application.make(application.SIZES.tiny)
    results = []
    for side in race.sides.Ours(application, ka.backend("cpu")), race.sides.OpenCLC(application, opencl):
        run, result = race.start(application, side, data)
        run()
        results.append(side.host(result))
    race.require_agreement(application, *results)
    with pytest.raises(AssertionError, match="differ"):
        race.require_agreement(application, np.asarray(getattr(data, application.RESULT[0])), results[1])
