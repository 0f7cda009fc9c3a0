"""Which checks Python's ints cost. What they compute is in the conformance suite, and in the fuzzer."""

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions_debug import with_passes
from kernelcompiler import ir

MASK = 2**64 - 1


def prepared(function, **options):
    """The nodes of `out[i] = function(i, ...)` after the shared passes, once it has given Python's result."""
    kernels, out = [], np.zeros(4, np.int64)
    args = np.arange(40, dtype=np.int32), np.arange(40), 5

    @ka.kernel(**options)
    def apply(out, *args):
        out[ka.index()] = function(ka.index(), *args)

    apply(with_passes(lambda kernel, _: kernels.append(kernel) or kernel))(out, *args, ndrange=4)
    assert out.tolist() == [function(i, *args) for i in range(4)]
    return list(ir.walk(kernels[0].body))


def overflow_checks(nodes):
    return sum(isinstance(node, ir.Check) and issubclass(node.site.error, OverflowError) for node in nodes)


def has_high_words(nodes):
    return any(isinstance(node, ir.Op) and node.op == "mulhi" for node in nodes)


def index_arithmetic(i, narrow, wide, n):
    return narrow[(i * n + 3) % len(narrow)] + narrow[i * (i + 1) // 2] + narrow[(i * n * n) >> 3]


def counters(i, narrow, wide, n):
    k = steps = 0
    while narrow[k] < n + i:
        k += 2
        for _ in range(wide[k]):
            steps -= 3
    return k + steps


def total_of_32_bits(i, narrow, wide, n):
    total = 0
    for k in range(n):
        total += int(narrow[i + k])
    return total


def total_of_many_distances(i, narrow, wide, n):
    total = 0
    for a in range(20):
        for b in range(7):
            total += abs(np.int32(np.uint8(narrow[a + b])) - np.int32(np.uint8(narrow[i + b])))
    return total


def product_of_32_bits(i, narrow, wide, n):
    return int(narrow[i]) * int(narrow[i + 1]) + i


def unmasked_hash(i, narrow, wide, n):
    h = 14695981039346656037
    for k in range(n):
        h = (h ^ int(wide[k])) * 1099511628211
    return h >> 16 & 0xFFFF


def hash_with_a_mask_from_the_launch(i, narrow, wide, n):
    h = i
    for k in range(n):
        h = h * 1099511628211 + int(wide[k])
    return h & n - 1


def masked_hash(i, narrow, wide, n):
    h = int(wide[i]) & MASK
    for _ in range(n):
        h = (h ^ h >> 30) * 0xBF58476D1CE4E5B9 & MASK
    return h >> 1


def small_generator(i, narrow, wide, n):
    state = i + 1
    for _ in range(n):
        state = state * 48271 % (2**31 - 1)
    return state


@pytest.mark.parametrize(
    "function",
    [
        *(index_arithmetic, counters, total_of_32_bits, total_of_many_distances, product_of_32_bits),
        *(unmasked_hash, hash_with_a_mask_from_the_launch, masked_hash, small_generator),
    ],
)
def test_ordinary_arithmetic_is_free(function):
    nodes = prepared(function)
    assert not overflow_checks(nodes) and not has_high_words(nodes)


def scaled(i, narrow, wide, n):
    return int(wide[i]) * n + 1


def test_a_chain_has_one_check_unless_the_kernel_is_inbounds():
    nodes = prepared(scaled)
    assert overflow_checks(nodes) == 1 and not has_high_words(nodes)
    assert not overflow_checks(prepared(scaled, inbounds=True))


def test_debug_checks_the_promise_of_inbounds():
    backend = ka.backend("debug")

    @ka.kernel(inbounds=True)
    def square(x):
        x[0] = int(x[0]) ** 2

    with pytest.raises(OverflowError):
        square(backend)(ka.asarray(backend, np.array([2**32])), ndrange=1)
        ka.synchronize(backend)


def test_a_check_does_not_keep_a_branch_from_becoming_a_select():
    def collatz(i, narrow, wide, n):
        x = int(wide[i])
        return x // 2 if x % 2 == 0 else 3 * x + 1

    nodes = prepared(collatz)
    assert overflow_checks(nodes) == 1 and not any(isinstance(node, ir.If) for node in nodes)
