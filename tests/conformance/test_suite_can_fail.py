"""The quick subset of the suite catches each broken backend, and passes the one that they are made from."""

import pytest

# For each backend, the area and the tests in it that must notice, and the words in which they do.
MISTAKES = {
    "empty": ("launch", "vector_add", "was written"),
    "idle_barrier": ("barriers", "reversal", "is wrong"),
    "swapped_axes": ("launch", "ids", "is wrong"),
    "truncating_division": ("integers", "traps", "`a // b` is wrong"),
    "logical_shift": ("integers", "operators", "`a >> b` is wrong"),
    "signed_comparison": ("integers", "operators", "`a < b` is wrong"),
    "contraction": ("floats", "bits", "`a * b + a` is wrong"),
    "rounding_up": ("floats", "special_values", "`np.rint(a)` is wrong"),
    "unchecked_indices": ("errors", "names_file", "DID NOT RAISE"),
    "forgotten_fill": ("barriers", "fill", "is wrong"),
    "non_atomic_add": ("atomics", "different_old_value", "is wrong"),
    "running_padding": ("launch", "exactly", "is wrong"),
    "missing_last_group": ("launch", "exactly", "is wrong"),
    "ignored_strides": ("arrays", "in_place", "is wrong"),
    "unordered_copy": ("queues", "in_order", "is wrong"),
    "overlong_copy": ("memory", "few_bytes", "is wrong"),
    "lost_errors": ("errors", "names_file", "DID NOT RAISE"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_broken_backend_is_caught(register, run_suite, name):
    area, tests, words = MISTAKES[name]
    register(**{name: f"broken_backends:{name}"})
    selection = f"kernelconformance.interface.test_{area}", "-m", "quick", "-k", tests, "-x", "--tb=short"
    code, output = run_suite(*selection, f"--backend={name}")
    assert code == pytest.ExitCode.TESTS_FAILED and words in output, output


def test_the_minimal_backend_passes_the_same_tests(run_suite):
    areas = {f"kernelconformance.interface.test_{area}" for area, _, _ in MISTAKES.values()}
    tests = " or ".join(tests for _, tests, _ in MISTAKES.values())
    code, output = run_suite(*sorted(areas), "-m", "quick", "-k", tests, "-rs", "--backend=minimal")
    assert code == pytest.ExitCode.OK, output
    assert "does not declare atomic int32" in output
