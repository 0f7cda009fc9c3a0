"""The MPI example, under the `mpiexec` of the mpich wheel."""

import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")


@pytest.mark.skipif(not MPIEXEC, reason="MPI is not installed")
@pytest.mark.parametrize(
    ("ranks", "size", "name"),
    [(2, 37, "cpu"), (3, 37, "cpu"), (3, 6, "debug")],
    ids=["two", "three", "thin-strips-on-a-queued-device"],
)
def test_ranks_get_the_bits_of_one_process(ranks, size, name, tmp_path):
    output, steps = tmp_path / "plate.npy", 20
    arguments = f"--backend {name} --size {size} --steps {steps} --output".split()
    command = [MPIEXEC, "-n", str(ranks), sys.executable, "-m", "mpi4py", EXAMPLES / "heat_mpi.py"]
    # MPICH then keeps to shared memory and loopback.
    local = {"KA_NUM_THREADS": "1", "UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    done = subprocess.run(
        [*command, *arguments, output], env=os.environ | local, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{ranks} ranks on {name}" in done.stdout

    plate = np.full((size, size), 20, np.float32)
    plate[size // 4 : size // 2, size // 4 : 3 * size // 4] = 100
    expected = runpy.run_path(str(EXAMPLES / "heat.py"))["solve_with_numpy"](plate, steps)
    assert np.load(output).tobytes() == expected.tobytes()
