"""`kernelabstractions.torch.op`, on the CPU and on any GPU."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import operator_cases as cases
import pytest

import kernelabstractions as ka
import kernelinterface as ki

torch = pytest.importorskip("torch")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from kernelabstractions.torch import op  # noqa: E402

softmax, mixed, pooled, gathered = map(op, (cases.softmax, cases.mixed, cases.pooled, cases.gathered))
ON_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=ON_GPU)])
def device(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param


@pytest.fixture
def random(device):
    def make(*shape, dtype=torch.float64, grad=False):
        return torch.randn(shape, dtype=dtype, device=device, requires_grad=grad)

    return make


def their_mixed(x, w, scale, shift):
    y = torch.tanh(x * w * scale) + shift
    return y, (y * y).sum(), y.argmax(1)


def plainly(function, *args):
    """On NumPy's arrays, undecorated."""
    found = function(*[x.detach().cpu().numpy().copy() if torch.is_tensor(x) else x for x in args])
    return torch.utils._pytree.tree_map(lambda x: torch.tensor(np.array(x), device=args[0].device), found)


@op
def step(state, x, rate):
    state *= np.cos(x)
    state += rate * x
    return state, (state * x).sum()


def their_step(state, x, rate):
    state.mul_(x.cos()).add_(rate * x)
    return state, (state.clone() * x).sum()


# Calls


def test_results_for_any_layout_and_any_numbers(random):
    w = random(6)
    whole = random(9, 13)
    for x in (random(4, 6), random(6, 5).T, whole[1::2, 1:7], random(1, 6).expand(3, 6), random(0, 6)):
        for scale, shift in ((0.5, 1), (-2.0, 2**40), (0.25, -3)):
            assert_close(mixed(x, w, scale, shift), their_mixed(x, w, scale, shift))
    assert_close(softmax(torch._neg_view(whole)), (-whole).softmax(1))
    for start in range(3):  # Long rows are stored by whole cache lines.
        x = random(3, 4099, dtype=torch.float32)[:, start:]
        assert_close(softmax(x), x.softmax(1))


@pytest.mark.parametrize(
    ("function", "shape", "numbers"),
    [
        (cases.pooled, (7, 3), [3]),
        (cases.stepped, (5000,), [5]),
        (cases.stepped, (5000,), [1001]),
        (cases.converged, (5000,), [1e-3]),
        (cases.delegated, (70, 60), []),
        (cases.medians, (40, 3001), []),
        (cases.weighed, (10,), []),
    ],
)
def test_any_program(random, function, shape, numbers):
    operator = op(function)
    for x in (random(*shape), random(*shape)):
        assert_close(operator(x, *numbers), plainly(function, x, *numbers))


def test_lengths_that_keep_changing(random):
    operator = op(cases.softmax)
    for rows in [*range(1, 30), *[29] * 40]:
        x = random(rows, 5, grad=True)
        assert_close(*(torch.autograd.grad(y[0, 0], x) for y in (operator(x), x.softmax(1))))


def test_results_are_new_but_for_an_argument_itself(random):
    x = random(5, 4)
    *found, same = op(cases.views)(x)
    assert same is x and all(each.is_contiguous() for each in found)
    assert len({each.untyped_storage().data_ptr() for each in (*found, x)}) == len(found) + 1
    assert_close(found, [*plainly(cases.views, x)[:-1]])


def test_structures_and_keywords(random):
    x, weight = random(5, grad=True), random(5, grad=True)

    def run(x, weight):
        given = cases.Affine(weight, 0.5), cases.Pair(x, x * x), {"gain": 3}
        return structured(*given, activation=np.tanh, flip=True, dtype=np.float64)

    structured = op(cases.structured)
    expected = (torch.tanh(x * weight + 0.5) * 3 + 1).flip(0), (x * x).sum()
    for function in (run, torch.compile(run, fullgraph=True, backend="aot_eager")):
        layer, [count] = function(x, weight)
        assert (type(layer), type(layer.weight), layer.bias, layer.name) == (
            cases.Affine,
            cases.Pair,
            None,
            "out",
        )
        assert count.item() == 5
        assert_close(tuple(layer.weight), expected)
        gradients = (
            torch.autograd.grad(y[0] + z, (x, weight), retain_graph=True) for y, z in (layer.weight, expected)
        )
        assert_close(*gradients)


def test_nothing_captured_goes_stale(random, monkeypatch):
    factor, x = 2.0, random(6)
    scaled, weighed = op(lambda x: x * factor), op(cases.weighed)
    for factor in (2.0, 3.0, 4.0, 5.0):
        monkeypatch.setattr(cases, "WEIGHTS", np.array([factor, 1, 0], np.float32))
        assert_close(scaled(x), x * factor)
        assert_close(weighed(x), plainly(cases.weighed, x))
        cases.WEIGHTS[1] = 7
        assert_close(weighed(x), plainly(cases.weighed, x))


def test_a_captured_tensor_is_read_but_never_loses_a_gradient(random):
    table, x = random(4), random(4, grad=True)
    scaled = op(lambda x: x * table)
    for _ in range(2):
        assert_close(torch.autograd.grad(scaled(x).sum(), x)[0], table)
        table += 1
    table.requires_grad_()
    with pytest.raises(BufferError, match="pass it as an argument of"):
        scaled(x)

    @op
    def writes(x):
        table[0] = x[0]

    with torch.no_grad(), pytest.raises(ValueError, match="cannot write `table`, which it captures"):
        writes(x)


class Scaled(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.rows, self.calls = 2, 0
        self.register_buffer("gain", torch.full((4,), 3.0, dtype=torch.float64, device=device))

    @op
    def scale(self, x):
        return x[: self.rows] * self.gain + self.calls

    def forward(self, x, counts=False):
        if counts:
            self.calls += 1
        return self.scale(x)


def test_a_backward_pass_refuses_captures_that_have_changed(random, device, monkeypatch):
    layer, x, weighed = Scaled(device), random(5, 4, grad=True), op(cases.weighed)
    monkeypatch.setattr(cases, "WEIGHTS", cases.WEIGHTS.copy())
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for function, change in [
        (layer, lambda: layer.gain.mul_(2)),
        (layer, lambda: setattr(layer, "rows", 3)),
        (compiled, lambda: setattr(layer, "gain", layer.gain + 1)),
        (lambda x: weighed(x[0]), lambda: cases.WEIGHTS.fill(7)),
    ]:
        loss = function(x).sum()
        change()
        with pytest.raises(RuntimeError, match="captures has changed"):
            loss.backward()
    gone = weakref.ref(layer := Scaled(device))
    loss, layer = layer(x).sum(), None
    assert_close(torch.autograd.grad(loss, x)[0].sum().item(), 24.0)
    del loss
    gc.collect()
    assert gone() is None


def test_a_compiled_graph_follows_what_is_captured(random, device):
    layer, x, factor = Scaled(device), random(5, 4), 1.0
    compiled = torch.compile(layer, backend="aot_eager")
    for layer.rows, counts in ((2, False), (4, False), (4, True), (4, True)):
        assert_close(compiled(x, counts), x[: layer.rows] * 3 + layer.calls)
    scaled = op(lambda x: x * factor)

    @torch.compile(backend="aot_eager")
    def doubling(x):
        nonlocal factor
        factor *= 2
        return scaled(x)

    assert_close([doubling(x), doubling(x)], [2 * x, 4 * x])


def test_a_shape_may_depend_on_the_data(random):
    positive, x = op(lambda x: 2 * x[x > 0]), random(50, grad=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for function in (positive, torch.compile(lambda x: positive(x), fullgraph=True, backend="aot_eager")):
            assert_close(y := function(x), 2 * x[x > 0])
            assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * (x > 0).double())


def test_errors(random, device):
    x = random(4)
    with pytest.raises(IndexError, match=r"(?s)index 9 is out of bounds.*x\[at\[i\]\]"):
        gathered(x, torch.tensor([0, 9], device=device))
        ka.synchronize(ka.backend(device))
    assert_close(gathered(x, torch.tensor([0, 3], device=device)), x[[0, 3]] ** 2)
    softmax(freed := random(4, 4)[2:])
    freed.untyped_storage().resize_(0)
    for error, text, call in [
        (ValueError, "could not be broadcast", lambda: mixed(random(2, 3), random(4), 1.0, 1)),
        (TypeError, "cannot take this ndarray", lambda: softmax(np.ones((2, 2)))),
        (TypeError, "must be on one device", lambda: gathered(x, torch.ones(1, device="meta"))),
        (TypeError, "not sparse", lambda: softmax(random(2, 2).to_sparse())),
        (TypeError, "float8", lambda: softmax(random(2, 2).to(torch.float8_e4m3fn))),
        (ValueError, "has been freed", lambda: softmax(freed)),
        (ValueError, "elements share memory", lambda: step(random(1).expand(4), x, 1.0)),
        (TypeError, "not a kernel", lambda: op(cases.take)),
        (ka.CompileError, "missing", lambda: softmax()),
    ]:
        with pytest.raises(error, match=text):
            call()
    y = op(lambda x: x * 1j)(x.requires_grad_())
    with pytest.raises(TypeError, match="complex"):
        y.abs().sum().backward()


def test_profiles_and_interceptors_see_the_launches(random):
    x, seen = random(4, 5), []
    softmax(x)
    with ka.profile() as profile:
        softmax(x)
    assert [(each.name, each.calls) for each in profile.kernels] == [("softmax_rows", 1)]
    with ka.profile() as profile:
        mixed(x, x[0], 1.0, 1)
    assert {each.name for each in profile.kernels} == {"op(mixed)"}
    with ki.intercept(lambda proceed, backend, call: seen.append(proceed())):
        assert_close(softmax(x), x.softmax(1))
    assert len(seen) == 1


def test_threads_methods_copies_and_the_meta_device(random):
    inputs, found = [random(300, 40 + k % 2) for k in range(4)], {}
    threads = [
        threading.Thread(target=lambda x=x: found.update({x: [softmax(x) for _ in range(50)][-1]}))
        for x in inputs
    ]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert_close([found[x] for x in inputs], [x.softmax(1) for x in inputs])

    class Layer(torch.nn.Module):
        gain = 3.0

        @op
        def forward(self, x):
            return self.gain * softmax(x)

    x = inputs[0]
    assert_close(copy.deepcopy(Layer())(x), 3 * x.softmax(1))
    assert_close(pickle.loads(pickle.dumps(softmax))(x), x.softmax(1))
    assert [y.shape for y in pooled(x.to("meta"), 7)] == [(42, 40), (600, 40)]


# Derivatives


def test_pytorchs_own_checks(random, device):
    x, w, at = random(3, 4, grad=True), random(4, grad=True), torch.tensor([2, 0, 2], device=device)
    for operator, args in [(softmax, (x,)), (mixed, (x, w, 0.5, 1)), (gathered, (w, at))]:
        torch.library.opcheck(operator, args)
        assert torch.autograd.gradcheck(operator, args, check_forward_ad=True, nondet_tol=1e-12)
        assert torch.autograd.gradgradcheck(operator, args, check_fwd_over_rev=True, nondet_tol=1e-12)
    assert torch.autograd.gradcheck(softmax, x, check_batched_grad=True)


def test_each_registered_operator_passes_opcheck(random):
    calls = []

    class Watching(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), keywords=None):
            calls.extend([(function, args)] * (function.namespace == "kernelabstractions"))
            return function(*args, **keywords or {})

    x = random(6, 4, grad=True)
    with Watching():
        softmax(x).sum().backward()
        step(random(4), random(4), 0.5)
    assert len(calls) == 3
    for function, args in calls:
        torch.library.opcheck(
            function,
            [
                x.detach().clone().requires_grad_(not function._schema.is_mutable)
                if torch.is_tensor(x)
                else x
                for x in args
            ],
        )


def test_gradients_flow_through_what_it_writes(random):
    def run(step, start, x):
        states = start * 2
        state, total = step(states[1], x, 0.5)
        assert state.data_ptr() == states[1].data_ptr() if not torch.compiler.is_compiling() else True
        return total + step(state, x, 0.1)[1] + states.sin().sum()

    args = random(2, 4, grad=True), random(4, grad=True)
    expected = torch.autograd.grad(run(their_step, *args), args)
    for function in (run, torch.compile(run, fullgraph=True, backend="aot_eager")):
        assert_close(torch.autograd.grad(function(step, *args), args), expected)
    assert torch.autograd.gradcheck(lambda *args: run(step, *args), args, check_forward_ad=True)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        step(args[1], random(4), 0.5)
    with pytest.raises(ValueError, match="two of its arguments share"):
        step(shared := args[1] * 1, shared, 0.5)


def test_a_running_mean_stays_out_of_the_graph(random):
    @op
    def centred(x, mean):
        mean += 0.5 * (ka.stop_gradient(x).mean(axis=0) - mean)
        return x - x.mean(axis=0)

    mean, x = random(4), random(3, 4, grad=True)
    expected = mean + 0.75 * (x.detach().mean(0) - mean)
    for _ in range(2):
        centred(x, mean).sum().backward()
    assert not mean.requires_grad
    assert_close(mean, expected)


def test_a_write_with_no_gradient(random):
    state, x = random(4), random(4)
    saved = (random(4, grad=True) * state).sum()
    expected = their_step(state.clone(), x, 0.5)
    assert (found := step(state, x, 0.5))[0] is state
    assert_close(found, expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward()
    twin = x.clone()
    assert_close(step(x, x, 0.5), their_step(twin, twin, 0.5))


def test_the_backward_pass_sees_the_order_of_the_forward_one(random):
    x = random(100_000, grad=True)
    y = op(cases.shuffled)(x)
    assert_close(torch.autograd.grad(y, x, y.detach())[0], x)


def test_a_rule_of_ones_own_and_prints(random, capsys, device):
    clipped = ka.custom_vjp(lambda x: 3 * x, lambda args, result, cotangent: (np.minimum(cotangent, 0.5),))

    @op
    def noisy(x):
        print("forward")
        return clipped(x)

    x = random(3, grad=True)
    noisy(x).sum().backward()
    ka.synchronize(ka.backend(device))
    assert (x.grad.tolist(), capsys.readouterr().out) == ([0.5] * 3, "forward\n")


def test_function_transforms(random):
    func, x, w = torch.func, random(3, 5, 4), random(4, 3)
    for axes in ((0, 1, None, None), (None, 1, None, None)):
        given = x if axes[0] == 0 else x[0], w, 0.5, 1
        assert_close(func.vmap(mixed, axes)(*given), func.vmap(their_mixed, axes)(*given))
    for transform in (
        lambda f: func.vmap(func.grad(f)),
        lambda f: func.grad(lambda x: func.vmap(f)(x).sum()),
        lambda f: lambda x: func.hessian(f)(x[0]),
        lambda f: lambda x: func.vmap(func.vmap(f))(x[:, :, None]),
        lambda f: lambda x: func.vmap(f)(x[:0]),
        lambda f: lambda x: func.functionalize(f)(x[0]),
    ):
        ours, theirs = (
            transform(lambda x, f=f: (f(x) ** 2).sum())(x) for f in (softmax, lambda x: x.softmax(1))
        )
        assert_close(ours, theirs)
    states = x[0].clone(), x[0].clone()
    assert_close(
        *(func.vmap(f, (0, 0, None))(state, x[1], 0.5) for f, state in zip((step, their_step), states))
    )


# In a model


def test_compiled_once_for_all_lengths(random):
    def model(x, w):
        y, total, best = mixed(softmax(x), w, 0.5, x.shape[0])
        few, many = pooled(y, 2)
        return few.sum(0) + many.mean(0) + total, best

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    for shape in ((6, 5), (11, 7), (700, 600)):
        args = random(*shape, grad=True), random(shape[1], grad=True)
        ours, theirs = compiled(*args), model(*args)
        assert_close(ours, theirs)
        assert_close(*(torch.autograd.grad(each[0].sum(), args) for each in (ours, theirs)))
    assert counter.frame_count == 1


def test_a_compiled_write(random, device):
    @ka.kernel
    def drop(y, x, seed):
        y[ka.index()] = x[ka.index()] * (ka.rng(seed).random() < 0.5)

    @op
    def dropout(x, seed):
        seed += 1
        y = np.empty_like(x)
        drop(ka.get_backend(x))(y, x, seed, ndrange=len(x))
        return y

    @torch.compile(fullgraph=True)
    def compiled(state, x, seed):
        return step(state, x.detach() + 1, 0.5)[1] * 2, dropout(x, seed)

    state, x, seed = random(40), random(40, grad=True), torch.tensor(0, device=device)
    expected = their_step(state.clone(), x.detach() + 1, 0.5)
    total, dropped = compiled(state, x, seed)
    assert_close((state, total / 2, seed.item()), (*expected, 1))
    assert_close(torch.autograd.grad(dropped, x, x)[0], dropped)


def test_a_float_that_changes_and_an_operator_with_no_result(random, device):
    @op
    def require_finite(x):
        assert np.isfinite(x).all(), "not finite"

    def scaled(x, rate):
        require_finite(x)
        return mixed(x, x[0], rate, 1)[0]

    counter, x = CompileCounterWithBackend("aot_eager"), random(3, 4)
    compiled = torch.compile(scaled, fullgraph=True, backend=counter)
    for rate in (0.1, 0.2, 0.3, 0.4):
        assert_close(compiled(x, rate), their_mixed(x, x[0], rate, 1)[0])
    assert counter.frame_count == 2
    with pytest.raises(AssertionError, match="not finite"):
        compiled(x / 0, 0.5)
        ka.synchronize(ka.backend(device))


class Model(torch.nn.Module):
    def __init__(self, softmax):
        super().__init__()
        torch.manual_seed(1)
        self.linear, self.softmax = torch.nn.Linear(8, 8), softmax

    def forward(self, x):
        return (self.softmax(self.linear(x)).float() ** 2).sum()


def gradients(model, loss):
    return torch.autograd.grad(loss, [*model.parameters()])


def test_modes_of_a_model(random, device, tmp_path):
    x = random(16, 8, dtype=torch.float32)
    ours, theirs = Model(softmax).to(device), Model(lambda x: x.softmax(1)).to(device)
    expected = gradients(theirs, loss := theirs(x))
    with torch.inference_mode():
        assert_close(ours(x), loss)
    with torch.autocast(device, torch.bfloat16):
        assert softmax(ours.linear(x)).dtype == torch.bfloat16
        rounded = ours(x)
    assert_close(gradients(ours, rounded), expected, atol=0.05, rtol=0.05)
    assert_close(gradients(ours, torch.compile(ours, fullgraph=True, backend="aot_eager")(x)), expected)
    checkpointed = torch.utils.checkpoint.checkpoint(ours, x, use_reentrant=False)
    assert_close(gradients(ours, checkpointed), expected)
    exported = torch.export.export(ours, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},)).module()
    assert_close(gradients(exported, exported(x[:9])), gradients(theirs, theirs(x[:9])))
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        torch.nn.parallel.DistributedDataParallel(ours)(x).backward()
    finally:
        torch.distributed.destroy_process_group()
    assert_close(tuple(each.grad for each in ours.parameters()), expected)


@ON_GPU
def test_streams_graphs_and_the_allocator():
    stepped, medians, weighed = map(op, (cases.stepped, cases.medians, cases.weighed))

    def run(x, at):
        y = softmax(x)
        loss = (y * y).sum() + gathered(x[0], at).sum()
        with torch.no_grad():
            others = stepped(x[0], 300), medians(x), weighed(x[1]), op_product(x)
        return loss, torch.autograd.grad(loss, x)[0], others

    op_product = op(lambda x: x @ x.T)
    for rows in range(1, 30):  # So that the next shape gets no routine until it is captured.
        medians(torch.ones(rows, 3001, device="cuda"))
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        x, at = torch.randn(64, 3001, device="cuda", requires_grad=True), torch.tensor([1, 5], device="cuda")
        expected = run(x, at)
        torch.cuda._sleep(50_000_000)
        late = x * 1
        assert_close(softmax(late), late.softmax(1))
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        replayed = run(x, at)
    graph.replay()
    assert_close(replayed, expected)
    with torch.no_grad():
        x.normal_()
    graph.replay()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        assert_close(replayed, run(x, at))
    at[0] = 5000
    graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(IndexError, match="5000"):
        ka.synchronize(ka.backend("cuda"))

    ours, theirs = Model(softmax).cuda(), Model(lambda x: x.softmax(1)).cuda()
    compiled = torch.compile(ours, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x = torch.randn(16, 8, device="cuda")
        assert_close(gradients(ours, compiled(x)), gradients(theirs, theirs(x)))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    waiting = op(lambda x: x[x > 0].sum() * x)
    compiled = torch.compile(lambda x: waiting(x + 1) * 2, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x = torch.randn(5000, device="cuda")
        assert_close(compiled(x), (x + 1)[x > -1].sum() * (x + 1) * 2)
