"""The backend object and what it declares."""

import math
import pickle

import numpy as np
import pytest

import kernelinterface as ki

pytestmark = pytest.mark.quick


def test_equal_options_give_the_same_backend(backend):
    assert ki.backend(backend.name, **backend.options) is backend
    assert pickle.loads(pickle.dumps(backend)) is backend


def test_bad_options_are_refused(backend):
    with pytest.raises(TypeError, match="no_such_option"):
        ki.backend(backend.name, no_such_option=1)
    with pytest.raises(TypeError, match="device="):
        ki.backend(backend.name, device=[0])
    with pytest.raises(ki.BackendError, match="9999"):
        ki.backend(backend.name, **{**backend.options, "device": 9999})


def test_it_lists_and_describes_its_devices(backend):
    assert backend in backend.devices()
    assert backend.description.strip()
    assert backend.name in repr(backend) and "float32" in str(backend.capabilities)


def test_the_capabilities_are_consistent(backend):
    declared = backend.capabilities
    assert ki.BASE_TYPES <= declared.types <= ki.ALL_TYPES
    assert declared.atomics <= ki.ALL_ATOMICS & declared.types
    assert np.dtype(np.complex128) not in declared.types or np.dtype(np.float64) in declared.types
    assert declared.sub_group_size in (None, 1, 2, 4, 8, 16, 32, 64)
    assert declared.sub_group_size or not declared.ordered_sub_groups
    assert declared.max_group_size >= 1 and declared.compute_units >= 1


@pytest.mark.parametrize(
    "extents", [(1, 1, 1), (0, 5, 1), (1000, 1, 1), (1, 1000, 1), (3, 5, 10**6), (2**40, 7, 1)], ids=str
)
def test_the_chosen_group_is_within_the_limits(backend, extents):
    declared, group = backend.capabilities, backend.choose_group(ki.Dim3(*extents))
    assert 1 <= min(group) and math.prod(group) <= declared.max_group_size
    assert all(size <= limit for size, limit in zip(group, declared.max_group_shape or ()))
    assert all(size == 1 for size, extent in zip(group, extents) if extent == 1)


def test_result_of_gives_structure_and_types_without_running(backend):
    result = backend.result_of(lambda a, b: (a + b, (a > b, np.float32(a // b))), (np.int8(1), np.int16(0)))
    assert result == (0, (False, 0))
    assert [type(value) for value in (result[0], *result[1])] == [np.int16, np.bool_, np.float32]
