"""The sizes, and random tensors of them."""

from typing import NamedTuple

import torch


class Case(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str

    def __str__(self):
        return f"{self.name}, {' x '.join(map(str, self.shape))}, {self.dtype}"

    def tensors(self, device):
        """A cotangent, and the arguments."""
        generator, shape = torch.Generator(device).manual_seed(0), self.shape

        def normal(*shape, dtype=self.dtype):
            return torch.randn(shape, generator=generator, device=device).to(getattr(torch, dtype))

        cotangent, args = normal(*shape), [normal(*shape)]
        if self.name == "layernorm":
            args += normal(shape[1]), normal(shape[1])
        elif self.name == "cross_entropy":
            cotangent = normal(shape[0], dtype="float32")
            args.append(torch.randint(shape[1], shape[:1], generator=generator, device=device))
        elif self.name == "selective_scan":
            rates, skip = -normal(shape[2], 16, dtype="float32").exp(), normal(shape[2], dtype="float32")
            args += normal(*shape).abs() / 10, rates, normal(*shape[:2], 16), normal(*shape[:2], 16), skip
        return cotangent, [arg.requires_grad_(arg.is_floating_point()) for arg in args]


def _cases(**shapes):
    dtypes = "float32", "bfloat16"
    return [Case(name, shape, dtype) for name in shapes for shape in shapes[name] for dtype in dtypes]


CASES = {
    "cpu": _cases(
        softmax=[(4096, 1024)],
        layernorm=[(4096, 768)],
        cross_entropy=[(512, 32000)],
        selective_scan=[(4, 512, 512)],
    ),
    "cuda": _cases(
        softmax=[(131072, 1024), (32768, 4096)],
        layernorm=[(131072, 1024), (32768, 4096)],
        cross_entropy=[(8192, 32000), (4096, 128256)],
        selective_scan=[(8, 2048, 2048), (16, 1024, 4096)],
    ),
}
