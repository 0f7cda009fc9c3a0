"""Each example checks itself. They run here at small sizes, on the backend of `--backend`."""

import runpy
import struct
import sys
import zlib
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
ARGUMENTS = {
    "copy_kernel": "",
    "fractal": "--size 40",
    "heat": "--size 35 --steps 5",
    "histogram": "--size 20000",
    "lens": "--size 14 --iterations 2",
    "matmul": "--size 20",
    "nbody": "--size 21 --steps 3",
    "shallow_water": "--size 18 --steps 4",
    "smoke": "--size 16 --iterations 2",
    "vector_add": "",
}


@pytest.fixture
def run(backend, monkeypatch, tmp_path):
    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLES)  # As Python does for a script.
        monkeypatch.setattr(sys, "argv", [name, "--backend", backend.name, *ARGUMENTS[name].split()])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    return run


@pytest.mark.parametrize("name", ARGUMENTS)
def test_example(run, backend, capsys, name):
    run(name)
    assert backend.name in capsys.readouterr().out


def test_the_fractal_is_a_png_with_a_black_middle(run, tmp_path):
    run("fractal")
    data = (tmp_path / "mandelbrot.png").read_bytes()
    assert data[:8] == b"\x89PNG\r\n\x1a\n" and struct.unpack(">2I", data[16:24]) == (40, 30)
    rows = zlib.decompress(data[data.index(b"IDAT") + 4 :])
    middle = rows[15 * 121 + 1 : 16 * 121]
    assert len(rows) == 30 * 121 and any(middle[:3]) and not any(middle[3 * 26 : 3 * 27])
