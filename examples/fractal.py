"""The Mandelbrot set, written to a PNG file. Each item loops for as long as its own pixel needs."""

import argparse
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import kernelabstractions as ka

LIMIT = 200


def escape_time(c: Any) -> int:
    z = c
    for step in range(LIMIT):
        if z.real * z.real + z.imag * z.imag > 4:
            return step
        z = z * z + c
    return LIMIT


def colour(steps: int) -> Any:
    if steps == LIMIT:
        return np.zeros(3, np.float32)
    phase = math.sqrt(np.float32(steps)) * 0.8
    return 127 - 127 * np.cos(phase + np.array([0.0, 0.5, 1.1], np.float32))


def pixel(x: Any, y: Any) -> Any:
    """Plain Python, so it runs on the host as well."""
    return colour(escape_time(x + 1j * y))


@ka.kernel
def paint(image: Any, xs: ka.Const, ys: ka.Const) -> None:
    i, j = ka.index()
    image[i, j] = pixel(xs[j], ys[i])


def write_png(file: Path, image: Any) -> None:
    def chunk(content: bytes) -> bytes:
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = struct.pack(">2I5B", image.shape[1], image.shape[0], 8, 2, 0, 0, 0)  # 8-bit RGB
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in image))
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (b"IHDR" + header, b"IDAT" + rows, b"IEND"))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--size", type=int, default=1200, help="the width in pixels")
    parser.add_argument("--output", type=Path, default=Path("mandelbrot.png"))
    options = parser.parse_args()
    backend, width, height = ka.backend(options.backend), options.size, options.size * 3 // 4

    xs, ys = np.linspace(-2.3, 0.9, width, dtype=np.float32), np.linspace(1.2, -1.2, height, dtype=np.float32)
    image = ka.allocate(backend, (height, width, 3), np.uint8)
    paint(backend)(image, *ka.asarray(backend, (xs, ys)), ndrange=(height, width))
    picture = ka.to_numpy(image)

    # On the set's boundary a difference in rounding can change the colour, so a few pixels may differ.
    samples = np.random.default_rng(0).integers(0, (height, width), (500, 2))
    errors = np.array([abs(picture[i, j] - pixel(xs[j], ys[i])).max() for i, j in samples])
    assert (errors < 2).mean() > 0.98

    write_png(options.output, picture)
    print(f"Wrote {options.output}, painted on {backend.name}. A sample of its pixels agrees with Python.")


if __name__ == "__main__":
    main()
