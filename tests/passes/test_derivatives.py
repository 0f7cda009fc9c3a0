"""Every operation and node of the IR has a derivative, or is known to need none."""

import numpy as np
import pytest
from examples.training import layers

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.ir import ops
from kernelcompiler.passes.derivatives import rules

NO_FLOAT_RESULT = {*ops.INTEGER, *ops.BITWISE, *ops.COMPARISONS, *ops.OVERFLOW_TESTS}
REFUSED = {"bitcast"}


def test_each_operation_on_floats_has_a_rule():
    assert set(ops.ARITY) - NO_FLOAT_RESULT - REFUSED - rules.MADE_LATER == set(rules.FACTORS)
    assert {op: len(factors) for op, factors in rules.FACTORS.items()}.items() <= ops.ARITY.items()


def test_each_atomic_and_fold_has_been_considered():
    """A new one needs its case in `updates` and `canonical`."""
    assert set(ops.ATOMICS) == {"add", "min", "max", "and", "or", "xor", "swap", "cas", "load", "store"}
    assert set(ops.FOLDS) == {"add", "mul", "min", "max", "and", "or", "xor"}


NODES = {
    "with a rule": "Accumulate Assign Atomic Each Extreme Fill Follows For If Launch Load Loop Op Read Renew "
    "Rule Scale Scope Shuffle Store Take",
    "refused": "HostCall",
    "gone by then": "Independent",
    "with no float result": "Allocate Ballot Barrier Begin Check Const Count Deferred End Fence Id Index "
    "Leave Length Param Pull Report Result Return SubGroupBarrier Trace Value",
    "made later": "Across ClearCells Converged Counted Declare Detour Element Exchange Leader LoadVector "
    "Outlined Prefetch Region Release Reserve Rolled StoreVector Transfer Unlikely",
}


def test_each_node_has_been_considered():
    """A new one that carries floats needs its case in `activity`, `forward` and `statements`."""
    found = {name for name, cls in vars(ir).items() if isinstance(cls, type) and ir.Node in cls.__mro__[1:]}
    assert found == set(" ".join(NODES.values()).split())


@pytest.mark.needs_pass("derivatives")
def test_a_kernel_takes_a_gradient(without_pass):
    @ka.kernel
    def slopes(y, x):
        i = ka.index()
        y[i] = ka.grad(lambda v: v**3)(x[i])

    dtype = np.float32 if without_pass else np.float64  # Or the two runs would share a version.
    x, y = np.arange(4, dtype=dtype), np.zeros(4)
    slopes(ka.backend("cpu"))(y, x, ndrange=4)
    assert y.tolist() == [0, 3, 12, 27]


def _backward_of(layer):
    @ka.program
    def backward(cotangent, *args):
        return ki.pull_back(lambda *given: ki.repeatable(layer, given, True), args, None)[1](cotangent)

    return backward


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", ["softmax", "cross_entropy", "layernorm"])
def test_a_layers_backward_pass_is_one_launch_with_no_copy_or_fill(name, dtype):
    layer, x = getattr(layers, name), np.ones((200, 100), dtype)
    rest = {"cross_entropy": (np.zeros(200, int),), "layernorm": (x[0], x[1])}.get(name, ())
    steps = _backward_of(layer).explain(ka.program(layer)(x, *rest), x, *rest).split("\n")[1:]
    first, *others = (step.split(",")[0].strip() for step in steps if "allocate" not in step)
    assert first == f"launch adjoint({name}_rows)"
    assert bool(others) == (name == "layernorm")  # They add up the workers' rows.


@pytest.mark.parametrize("shape", [(20, 10, 100), (2, 10, 10, 100)])
def test_reshaping_a_layers_rows_adds_no_step_to_its_backward_pass(shape):
    def layer(x, weight, bias):
        return layers.layernorm(x.reshape(-1, x.shape[-1]), weight, bias).reshape(x.shape)

    x, weight = np.ones(shape, np.float32), np.ones(100, np.float32)
    steps = _backward_of(layer).explain(x + 1, x, weight, weight + 1).split("\n")[1:]
    first, _sum_of_rows = (step.split(",")[0].strip() for step in steps if "allocate" not in step)
    assert first == "launch adjoint(layernorm_rows)"


@pytest.mark.parametrize("rows", [lambda x, a, b: len(x), lambda x, a, b: a * b, lambda x, a, b: a + 19 * a])
def test_workers_run_every_item_however_their_number_is_computed(rows):
    @ka.kernel
    def scale(y, x, weight):
        i = ka.index()
        y[i] = x[i] * weight

    def layer(x, weight, a, b):
        y = np.zeros_like(x)
        scale(ka.get_backend(x))(y, x, weight, ndrange=rows(x, a, b))
        return y

    x, cotangent = np.random.default_rng(0).random((2, 200, 100))
    of_x, of_weight, *_ = _backward_of(layer)(cotangent, x, x[0].copy(), 10, 20)
    np.testing.assert_allclose(of_x, cotangent * x[0])
    np.testing.assert_allclose(of_weight, (cotangent * x).sum(0))
