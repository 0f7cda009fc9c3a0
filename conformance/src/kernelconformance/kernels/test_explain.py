"""`explain` answers on every backend, and launches nothing."""

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki


def look_up(y, x, at):
    i = ki.get_global_id().x
    y[i] = x[at[i]]


@pytest.mark.quick
def test_explain_gives_text_and_changes_nothing(device, backend):
    y, x, at = device.zeros(2, np.int32), device.put([5, 6], np.int32), device.put([1, 0], np.int32)
    bound = ka.kernel(look_up)(backend)
    with ka.profile() as profile:
        text = bound.explain(y, x, at, ndrange=2)
    assert isinstance(text, str) and text and not any(record.calls for record in profile.kernels)
    if "look_up" in text:  # The interface's default says only that the backend does not tell.
        assert f"line {look_up.__code__.co_firstlineno + 2}" in text and "check" in text
    device.expect(y, [0, 0])
    bound(y, x, at, ndrange=2)
    device.expect(y, [6, 5])
    assert bound.explain(y, x, at, ndrange=2) == text and bound.explain(y, x, at, ndrange=0)
    assert ki.compile(backend, look_up, y, x, at).explain(y, x, at, ndrange=2, workgroupsize=2)


def test_explain_refuses_what_a_launch_would(device, backend):
    bound, y = ka.kernel(look_up)(backend), device.zeros(2, np.int32)
    with pytest.raises(TypeError, match="missing"):
        bound.explain(y, ndrange=2)
    with pytest.raises(ValueError, match="no ndrange"):
        bound.explain(y, y, y)
