"""The benchmark's applications agree with their twins in OpenCL C, and the comparison can fail."""

import numpy as np
import pytest
from benchmarks.applications import race

import kernelabstractions as ka


@pytest.mark.parametrize("name", race.ALL)
def test_the_cpu_backend_agrees_with_c(name, opencl):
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
