"""bfloat16 and the libraries around it: ml_dtypes, which is imported late, and others' arrays."""

import os
import subprocess
import sys

import numpy as np
import pytest

import kernelabstractions as ka

SCRIPT = """
import sys
import numpy as np
from kernelabstractions import *
import kernelabstractions as ka

@ka.kernel
def rounded(out):
    out[0] = ka.bfloat16(out[0]) + out[0].astype("bfloat16")

cpu, out = ka.backend("cpu"), np.float32([0.1])
assert "ml_dtypes" not in sys.modules
rounded(cpu)(out, ndrange=1)
print(out[0], "kernelcompiler.front.entry" in sys.modules)
"""


@pytest.mark.stores_versions
def test_ml_dtypes_is_imported_on_first_use_and_a_kernel_that_names_it_is_stored(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    settings = os.environ | {"KA_CACHE_DIR": str(tmp_path / "cache")}
    printed = [subprocess.check_output([sys.executable, script], env=settings, text=True) for _ in range(2)]
    assert printed == ["0.20019531 True\n", "0.20019531 False\n"]


def test_the_cpu_adopts_a_jax_array():
    jax, cpu = pytest.importorskip("jax"), ka.backend("cpu")
    theirs = jax.device_put(np.arange(6).astype(ka.bfloat16).reshape(2, 3), jax.devices("cpu")[0])
    ours = ka.asarray(cpu, theirs)
    assert ours.dtype == ka.bfloat16 and not ours.flags.writeable
    assert ours.ctypes.data == theirs.unsafe_buffer_pointer()
    assert ka.reduce(np.add, theirs) == 15 and ka.asarray(cpu, theirs[:0]).shape == (0, 3)
    with pytest.raises(TypeError, match="cannot use (this array's type|arrays of dtype float8)"):
        ka.asarray(cpu, theirs.astype(jax.numpy.float8_e5m2))
