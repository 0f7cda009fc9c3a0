"""Runs data-apis/array-api-tests on a backend's arrays. Further arguments go to pytest.

    python tools/array_api_suite.py CHECKOUT [--backend opencl] [--max-examples 20]

The checkout needs its submodule, and the packages of its `requirements.txt`.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXCEPTIONS = {
    "test_has_names[linalg-": "The linalg extension is left out.",
    "test_has_names[fft-": "The fft extension is left out.",
    **{
        f"{function}({case}": "`//` of an infinity is NumPy's, which the standard allows."
        for function in ("test_binary[floor_divide", "test_binary[__floordiv__", "test_iop[__ifloordiv__")
        for case in (
            "x1_i is +infinity and isfinite(x2_i)",
            "x1_i is -infinity and isfinite(x2_i)",
            "isfinite(x1_i) and x1_i > 0 and x2_i is -infinity",
            "isfinite(x1_i) and x1_i < 0 and x2_i is +infinity",
        )
    },
    "test_unary[expm1(": "At complex infinities, NaN and -0.0, `expm1` gives NumPy's values.",
    "test_can_cast": "The test compares None with a dtype, and NumPy's float64 equals None.",
    "test_dlpack_device": "A backend that exports no DLPack has no device type that the test knows.",
    "test_dunder_dlpack": "Such a backend exports only a copy on the host, and only if asked for one.",
}
"""By the start of a test's name. These may fail."""


def pytest_collection_modifyitems(items):
    for item in items:
        for start, reason in EXCEPTIONS.items():
            if item.name.startswith(start):
                item.add_marker(pytest.mark.xfail(reason=reason))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--backend", default="opencl")
    options, others = parser.parse_known_args()
    here = Path(__file__).resolve()
    imports = "import kernelabstractions as ka; from kernelabstractions.array_api import namespace"
    environment = {
        **os.environ,
        "ARRAY_API_TESTS_MODULE": f"exec('{imports}; xp = namespace(ka.backend(\"{options.backend}\"))')",
        "PYTHONPATH": os.pathsep.join(filter(None, (str(here.parent), os.environ.get("PYTHONPATH")))),
    }
    command = [sys.executable, "-m", "pytest", "-p", here.stem, "array_api_tests", "--disable-deadline"]
    return subprocess.run([*command, *others], cwd=options.checkout, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
