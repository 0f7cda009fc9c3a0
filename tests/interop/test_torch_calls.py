"""Calls on PyTorch's tensors: what they give back, PyTorch's dtypes and devices, and `torch.compile`."""

import dataclasses
import gc
import pydoc
import subprocess
import sys
import weakref
from typing import Any

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler.runtime import tensors

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:.*deprecated")

WARM = 100


@ka.kernel
def twice(y, x):
    i = ka.index()
    y[i] = 2 * x[i]


@ka.program
def doubled(x):
    y = ka.zeros(x.device, x.shape, x.dtype)
    twice(x.device)(y, x, ndrange=x.shape)
    return y


def energy(x):
    return (x * x).sum()


@dataclasses.dataclass
class Pair:
    first: Any
    second: Any


def same(ours, theirs):
    assert type(ours) is torch.Tensor
    torch.testing.assert_close(ours, theirs)


def test_native_code_reads_this_versions_tensors():
    x = torch.zeros(9)[2:]
    assert tensors.reader().read(x)[:2] == (x.data_ptr(), -1 - x.untyped_storage().data_ptr())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_new_tensors_of_any_form_when_warm(device, dtype):
    for step in range(3 * WARM):
        whole = torch.rand(6, 8, device=device).to(dtype)
        x = (whole[:3, :4], whole[1:4, 1:5], whole.T[:3, :4], whole[0, :4].expand(3, 4))[step // 2 % 4]
        y = torch.empty(3, 4, dtype=dtype, device=device)
        twice(device)(y, x, ndrange=(3, 4))
        assert torch.equal(y, 2 * x) and torch.equal(doubled(x), y)
    twice(device)(torch._lazy_clone(y), y, ndrange=(3, 4))
    assert torch.equal(y, 2 * x)
    with pytest.raises(ka.RaceError):
        twice(device)(whole[1:4, 1:5], whole[:3, :4], ndrange=(3, 4))


def test_gradient_mode_decides_at_each_call(device):
    weights, y = torch.nn.Parameter(torch.ones(4, device=device)), torch.zeros(4, device=device)
    for call in (lambda x: twice(device)(y, x, ndrange=4) or y, doubled, lambda x: ka.map(np.add, x, x)):
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert all(call(weights).tolist() == [2] * 4 for _ in range(WARM))
            with pytest.raises(BufferError, match="kernelabstractions.torch.op"):
                call(weights)

    class Double(torch.autograd.Function):
        forward = backward = staticmethod(lambda context, x: doubled(x))

    Double.apply(weights).mul_(3).sum().backward()
    assert weights.grad.tolist() == [6] * 4


def test_algorithms_give_tensors(device):
    for _ in range(40):
        x, out = torch.rand(12, device=device), torch.empty(12, device=device)
        keys, best = (x * 4).long(), ka.topk(x, 3)
        same(ka.scan(np.add, x), x.cumsum(0))
        same(ka.reduce(np.add, x.view(3, 4), axis=0), x.view(3, 4).sum(0))
        same(ka.compress(x > 0.5, x), x[x > 0.5])
        same(ka.sort(x), x.sort().values)
        same(ka.map(np.negative, x.bfloat16()), -x.bfloat16())
        same(ka.bincount(keys), keys.bincount())
        same(ka.unique(keys), keys.unique())
        same(best.indices, x.topk(3).indices)
        same(ka.map(lambda v: Pair(v, -v), x).second, -x)
        assert ka.map(abs, x, out=out) is out and isinstance(ka.reduce(np.add, x), np.float32)
    like = ka.similar(x, (2, 0), torch.int16)
    assert (like.shape, like.dtype, like.device) == ((2, 0), torch.int16, device)
    view = ka.asarray(device, x)
    assert not torch.is_tensor(ka.map(abs, view))


def test_programs_and_derivatives_give_tensors_and_keep_none(device):
    @ka.program
    def parts(pair, scale):
        y = pair.first * scale
        return [Pair(y[1:], y[::-1]), pair.second, pair.second[1:], y.sum(), np.zeros(2, "m8[s]")]

    gc.disable()
    try:
        for _ in range(WARM):
            x, z = torch.rand(4, device=device), torch.rand(4, device=device)
            pair, whole, part, total, times = parts(Pair(x, z), scale=2)
            same(pair.first, 2 * x[1:])
            same(pair.second, 2 * x.flip(0))
            assert whole is z and part.data_ptr() == z[1:].data_ptr() and isinstance(total, np.float32)
        assert ka.to_numpy(times).dtype == "m8[s]"
        watched = weakref.ref(x)
        del x
        assert watched() is None
    finally:
        gc.enable()
    assert "step" in doubled.explain(z) and not torch.is_tensor(doubled(ka.asarray(device, z)))
    same(doubled(z), 2 * z)
    same(ka.grad(energy)(z), 2 * z)
    same(ka.vjp(energy, z)[1](3.0)[0], 6 * z)
    same(ka.vjp(doubled, z)[1](z)[0], 2 * z)
    same(ka.jvp(doubled, (z,), (z,))[1], 2 * z)


def test_devices_and_dtypes(device):
    backend = ka.get_backend(x := torch.full((4,), 1.001, device=device))
    for place in (device, torch.device(device.type), f"{device.type}:0", device.type, backend):
        ours = ka.zeros(place, 4, torch.float16)
        assert ka.backend(place) is twice(place).backend is ka.get_backend(ours) is backend
        assert ours.dtype == np.float16
        ka.synchronize(place)
    with pytest.raises(ka.BackendError, match="99"):
        ka.backend(f"{device.type}:99")
    with pytest.raises(TypeError, match="disagrees"):
        ka.backend("debug:0", device=1)
    with pytest.raises(TypeError, match="float8"):
        ka.zeros(device, 4, torch.float8_e5m2)
    on_debug = ka.ones("debug", 4, torch.bfloat16)
    assert on_debug.astype(torch.int8).dtype == np.add(on_debug, 1, dtype=torch.float32).astype("i1").dtype

    @ka.kernel(padding="skip")
    def rounded(y, x, dtype):
        i, shared = ka.index(), ka.localmem(4, torch.float32)
        shared[i] = x[i].astype(dtype)
        y[i] = shared[i] + (x.dtype == torch.float32)

    @ka.program
    def made(place, dtype):
        return ka.ones(place, 2, dtype) + np.zeros(2, torch.bfloat16).astype(dtype)

    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        rounded(device, 4)(y := torch.empty_like(x), x, dtype, ndrange=4)
        assert torch.equal(y, x.to(dtype).float() + 1)
        assert ka.get_backend(ours := made(device, dtype)) is backend and ours.dtype == ki.as_dtype(dtype)


def compiled_calls(device):
    """Each gives twice its argument."""
    bound = twice(device)

    def launch(kernel_for):
        return lambda x: (kernel_for(x)(y := torch.empty_like(x), x, ndrange=len(x)), y)[1]

    def each(x):
        def double(i):
            y[i] = 2 * x[i]

        ka.foreach_index(double, y := torch.empty_like(x))
        return y

    kernels = lambda x: bound, lambda x: twice(x.device), lambda x: twice(ka.get_backend(x))
    return *map(launch, kernels), each, doubled, ka.grad(energy), lambda x: ka.map(np.add, x, x)


def test_torch_compile_breaks_its_graph_or_names_op(device):
    from torch._dynamo.convert_frame import input_codes

    for call in compiled_calls(device):

        def function(x, call=call):
            return call(x + 1) + 1

        torch._dynamo.reset()
        x, compiled = torch.rand(4, device=device), torch.compile(function, backend="eager")
        assert all(torch.allclose(compiled(x), 2 * x + 3) for _ in range(WARM))
        assert not [code for seen in input_codes.seen if (code := seen()) and "/kernel" in code.co_filename]
        torch._dynamo.reset()
        with pytest.raises(torch._dynamo.exc.Unsupported, match="kernelabstractions.torch.op"):
            torch.compile(function, backend="eager", fullgraph=True)(x)
    assert "ndrange" in pydoc.render_doc(ka.BoundKernel)


def test_the_tracer_may_be_imported_first():
    script = """
import torch, torch._dynamo, kernelabstractions as ka, numpy as np
assert torch.compile(lambda x: ka.map(np.add, x + 1, x), backend="eager")(torch.ones(2)).tolist() == [3, 3]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
