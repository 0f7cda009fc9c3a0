"""PyTorch's tensors, on the cpu backend and on a GPU: what their memory alone does not tell."""

import gc
import pickle
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import kernelabstractions as ka

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:.*(trace|prototype|deprecated)")

WARM = 100


@pytest.fixture
def ones(device):
    return lambda *shape, **options: torch.ones(shape or 4, device=device, **options)


@pytest.fixture
def backend(ones):
    return ka.get_backend(ones())


@ka.kernel
def twice(y, x):
    i = ka.index()
    y[i] = 2 * x[i]


def assign(view):
    view[1:] = 3


def add_in_place(view):
    view += 1


WRITES = {
    "launch": lambda b, y, x: twice(b)(y, x, ndrange=4),
    "view": lambda b, y, x: twice(b)(ka.asarray(b, y)[::-1], ka.asarray(b, x), ndrange=4),
    "capture": lambda b, y, x: ka.foreach_index(_copier(y, x), 4, backend=b),
    "map": lambda b, y, x: ka.map(abs, x, out=y),
    "reshaping map": lambda b, y, x: ka.map(abs, x.view(2, 2), out=y.view(2, 2)),
    "copyto": lambda b, y, x: ka.copyto(y, x),
    "strided copyto": lambda b, y, x: ka.copyto(y[::2], x[:2]),
    "upload": lambda b, y, x: ka.copyto(y, np.ones(4, np.float32)),
    "download": lambda b, y, x: ka.copyto(y, ka.ones(ka.backend("debug"), 4, np.float32)),
    "fill": lambda b, y, x: ka.asarray(b, y).fill(3),
    "assignment": lambda b, y, x: assign(ka.asarray(b, y)),
    "operator": lambda b, y, x: add_in_place(ka.asarray(b, y)),
}
READS = {
    "launch": lambda b, x: twice(b)(ka.zeros(b, 4, np.float32), x, ndrange=4),
    "asarray": ka.asarray,
    "to_numpy": lambda b, x: ka.to_numpy(x),
    "copyto": lambda b, x: ka.copyto(np.zeros(4, np.float32), x),
    "reduce": lambda b, x: ka.reduce(np.add, x),
}


def _copier(y, x):
    def copy(i):
        y[i] = x[i]

    return copy


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_autograd_hears_of_each_write_and_of_no_read(ones, backend, write):
    w, y, x = ones(requires_grad=True), ones(), ones()
    needs_x, needs_y = (w * x).sum(), (w * y).sum()
    for _ in range(WARM):
        version = y._version
        write(backend, y, x)
        assert y._version > version
    needs_x.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        needs_y.backward()


def test_looking_at_code_is_no_write(ones, backend):
    y = ones()
    assert twice(backend).inspect(y, ones(), ndrange=4, stage="ir") and y._version == 0


def test_inference_mode(ones, backend):
    ordinary = ones()
    with torch.inference_mode():
        made_here = ones()
        twice(backend)(made_here, ordinary, ndrange=4)
        twice(backend)(ka.asarray(backend, ordinary), made_here, ndrange=4)
    assert ordinary.tolist() == [4] * 4 and ordinary._version > 0


class Wrapper(torch.Tensor):
    """As DTensor is made."""

    @staticmethod
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        assert func is torch.ops.aten.is_pinned.default
        return False


def fake(x):
    return torch._subclasses.FakeTensorMode().from_tensor(x)


def freed(x):
    x.untyped_storage().resize_(0)
    return x


def shrunk(x):
    x.untyped_storage().resize_(8)
    return x


UNUSABLE = {
    "negated": (lambda x: (x * 3j).conj().imag, "resolve_neg"),
    "conjugated": (lambda x: (x * 3j).conj(), "resolve_conj"),
    "gradient": (lambda x: x.requires_grad_(), "detach"),
    "sparse": (lambda x: x.to_sparse(), "sparse"),
    "float8": (lambda x: x.to(torch.float8_e5m2), "float8"),
    "wrapper": (Wrapper, "no memory"),
    "zero": (lambda x: torch._efficientzerotensor(4, device=x.device), "no memory"),
    "fake": (fake, "no memory"),
    "functional": (torch._to_functional_tensor, "no memory"),
    "freed": (freed, "no memory"),
    "shrunk": (shrunk, "no memory"),
    "meta": (lambda x: x.to("meta"), "device"),
}


@pytest.mark.parametrize("make, message", UNUSABLE.values(), ids=UNUSABLE)
def test_a_tensor_whose_memory_is_not_its_value_is_refused(ones, backend, make, message):
    for read in READS.values():
        for _ in range(WARM):
            read(backend, ones())
        with pytest.raises((TypeError, ValueError, BufferError), match=message):
            read(backend, make(ones()))


def test_transforms_are_refused(ones, backend):
    def step(x):
        twice(backend)(ones(), x, ndrange=4)
        return x

    with pytest.raises(TypeError, match="no memory.*torch.op"):
        torch.vmap(step)(ones(2, 4))
    with pytest.raises((TypeError, BufferError), match="torch.op"):
        torch.func.grad(lambda x: step(x).sum())(ones())
    with (
        torch.no_grad(),
        torch.autograd.forward_ad.dual_level(),
        pytest.raises(BufferError, match="gradient"),
    ):
        step(torch.autograd.forward_ad.make_dual(ones(), ones()))


def test_a_null_pointer_is_refused_through_dlpack_too(ones, backend):
    zero = torch._efficientzerotensor(4, device=ones().device)
    foreign = SimpleNamespace(__dlpack__=zero.__dlpack__, __dlpack_device__=zero.__dlpack_device__)
    with pytest.raises(TypeError, match="no memory"):
        ka.asarray(backend, foreign)


def make_fx(function, *args, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, **options)(*args)


TRACERS = {
    "jit": lambda function, *args: torch.jit.trace(function, args, check_trace=False),
    "make_fx": make_fx,
    "pre_dispatch": lambda function, *args: make_fx(function, *args, pre_dispatch=True),
}


@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_trace_that_would_leave_out_our_work_is_refused(ones, backend, trace):
    y, x = ones(), ones()
    view = ka.asarray(backend, y)

    def traceable(write):
        return lambda y, x: (write(backend, y, x), y + 1)[1]

    for write in (
        *(WRITES[name] for name in ("launch", "map", "copyto", "fill")),
        lambda b, y, x: twice(b)(view, view, ndrange=4),
        lambda b, y, x: view.fill(0),
    ):
        for _ in range(WARM):
            write(backend, y, x)
        with pytest.raises(ka.BackendError, match="torch.op"):
            trace(traceable(write), y, x)


@torch.library.custom_op("ka_tests::twice", mutates_args=())
def twice_op(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    twice(ka.get_backend(x))(y, x, ndrange=len(x))
    return y


@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_custom_operator_is_traced(ones, trace):
    assert trace(lambda x: twice_op(x) + 1, ones())(3 * ones()).tolist() == [7] * 4


def test_modes_that_make_no_graph_are_allowed(ones, backend):
    from torch.utils.flop_counter import FlopCounterMode

    y = ones()
    with FlopCounterMode(display=False), torch.device(y.device):
        twice(backend)(y, ones(), ndrange=4)
    assert y.tolist() == [2] * 4


def test_a_tensor_that_changes_in_place_is_looked_at_again(ones, backend):
    y, x = ones(), ones()
    for _ in range(WARM):
        twice(backend)(y, x, ndrange=4)
    view, old = ka.asarray(backend, y), weakref.ref(x.untyped_storage())
    x.set_(5 * ones())
    gc.collect()
    assert old() is None
    y.resize_(1 << 20).resize_(4)
    twice(backend)(y, x, ndrange=4)
    assert y.tolist() == [10] * 4
    with pytest.raises(BufferError, match="moved"):
        twice(backend)(view, x, ndrange=4)
    freed(x)
    with pytest.raises(TypeError, match="no memory"):
        twice(backend)(y, x, ndrange=4)


def test_a_view_keeps_its_tensor_and_computes_as_any_array(ones, backend):
    view = ka.asarray(backend, 3 * ones())
    others = [ones() for _ in range(9)]
    for result in (view + 0, view.copy(), pickle.loads(pickle.dumps(view))):
        assert type(result) is type(ka.zeros(backend, 1)) and ka.to_numpy(result).tolist() == [3] * 4
    assert ka.asarray(backend, others[0][:0]).shape == (0,)
