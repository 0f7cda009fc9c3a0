"""Keyword arguments and keyword-only parameters."""

import functools

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

HOT = 130
"""Enough launches for every quicker path to be taken."""


@ka.kernel
def affine(out, x: ka.Const, scale=1, shift=0, *, times: ka.Static = 1):
    i = ka.index()
    if i == 3:
        return
    out[i] = (scale * x[i] + shift) * len(ka.private(times, np.int8))


@pytest.fixture
def arrays(device):
    return device.zeros(4), device.put(np.arange(4))


def expected(scale=1, shift=0, times=1):
    return [*((scale * np.arange(3) + shift) * times), 0]


@pytest.mark.quick
@pytest.mark.parametrize("given", [{"shift": 5}, {"times": 3, "shift": 5, "scale": 2}], ids=str)
def test_arguments_go_by_name(device, arrays, given):
    out, x = arrays
    affine(device.backend)(x=x, out=out, ndrange=4, **given)
    device.expect(out, expected(**given))


def test_frequent_launches_tell_their_keywords_apart(device, arrays):
    out, x = arrays
    bound = affine(device.backend)
    cases = [{"scale": 2}, {"shift": 2}, {"scale": 3, "shift": 4}, {"shift": 3, "scale": 4}, {}]
    for given in cases * (HOT // 3):
        bound(out, x, ndrange=4, **given)
    for given in (*cases, {"shift": 7}, {"times": 2}):
        bound(out, x, ndrange=4, wait_on=[ka.record_event(device.backend)], **given)
        bound(out, x, ndrange=4, **given)
        device.expect(out, expected(**given))
    bound(out, x, 6, 2, ndrange=4)
    device.expect(out, expected(6, 2))
    with pytest.raises(TypeError, match="'sift'"):
        bound(out, x, ndrange=4, sift=2)


def test_over_fixes_the_options_of_a_launch(device, arrays):
    affine(device.backend).over(4, 2, wait_on=[])(*arrays, shift=3)
    device.expect(arrays[0], expected(shift=3))


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        ((), {"ndrnage": 4}, "unexpected keyword argument 'ndrnage'. Did you mean 'ndrange'"),
        ((), {"sacle": 4}, "Did you mean 'scale'"),
        ((2,), {"scale": 2}, "multiple values for argument 'scale'"),
        ((1, 2, 3), {}, "takes 4 positional arguments but 5"),
        ((), {"shift": [1]}, "`shift` is a list"),
    ],
)
def test_mistakes_are_type_errors(device, arrays, args, keywords, message):
    with pytest.raises(TypeError, match=message):
        affine(device.backend)(*arrays, *args, ndrange=4, **keywords)
    device.expect(arrays[0], np.zeros(4))


@ka.kernel
def strict(out, /, *, source: ka.Const, write=False):
    out[0] = source[0]
    if ki.static(write):
        source[0] = 1


def test_the_kinds_of_parameters_are_honoured(device, arrays):
    bound, (out, x) = strict(device.backend, ndrange=1), arrays
    with pytest.raises(TypeError, match="missing 1 required argument: source"):
        bound(out)
    with pytest.raises(TypeError, match="'out' only by position"):
        bound(out=out, source=x)
    with pytest.raises(ka.CompileError, match="Const"):
        bound(out, source=x, write=True)
    with pytest.raises(TypeError, match="bound to a backend"):
        strict(out, source=x)
    with device.raises(IndexError, match="`source`"):
        bound(out, source=x[:0])


def test_a_changed_default_takes_effect(device, arrays, monkeypatch):
    for times in (1, 2):
        monkeypatch.setitem(affine.function.__kwdefaults__, "times", times)
        affine(device.backend)(*arrays, shift=1, ndrange=4)
        device.expect(arrays[0], expected(shift=1, times=times))


def test_the_names_of_launch_options_are_the_launchs(device):
    def positional(out, ndrange, workgroupsize=7):
        out[ka.index()] = ndrange + workgroupsize

    def keyword_only(out, *, wait_on=None):
        pass

    out = device.zeros(3)
    ka.kernel(positional)(device.backend)(out, 10, ndrange=2, workgroupsize=1)
    device.expect(out, [17, 17, 0])
    for function, name in ((positional, "ndrange"), (keyword_only, "wait_on")):
        with pytest.raises(TypeError, match=f"{name}= goes to the launch"):
            ka.kernel(function)(device.backend)(out, ndrange=2)


def awkward(out, *, self, backend, function, stage):
    out[0] = self + 10 * backend + 100 * function + 1000 * stage


def test_all_that_takes_a_launchs_arguments_takes_keywords(device):
    out, backend = device.zeros(1), device.backend
    given = {"self": 1, "backend": 2, "function": 3, "stage": 4}
    compiled = ki.compile(backend, awkward, out, **given)
    for kernel in (compiled, ka.kernel(awkward)(backend)):
        assert kernel.inspect(out, ndrange=1, **given).strip() and kernel.explain(out, ndrange=1, **given)
    assert affine(backend).inspect(out, x=out, ndrange=1, stage="ir", wait_on=[]).strip()
    device.expect(out, [0])
    launches = compiled, functools.partial(ki.launch, backend, awkward), ka.kernel(awkward)(backend)
    for first, launch in enumerate(launches):
        launch(out, ndrange=1, workgroupsize=1, **given | {"self": first})
        device.expect(out, [4320 + first])


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        function(*args, **keywords)

    return wrapper


@pytest.mark.parametrize("wrap", [passing_on, functools.partial, ka.with_source])
def test_keywords_reach_a_wrapped_function(device, arrays, wrap):
    ka.kernel(wrap(affine.function))(device.backend)(*arrays, times=2, ndrange=4)
    device.expect(arrays[0], expected(times=2))


def test_an_interceptor_sees_them(device, arrays):
    seen = []
    with ki.intercept(lambda proceed, backend, call: seen.append(ki.KeywordNames.unpack(call.args))):
        affine(device.backend)(*arrays, shift=2, scale=3, ndrange=4)
    ((args, keywords),) = seen
    assert len(args) == 2 and keywords == {"scale": 3, "shift": 2}


@ki.replayed
def shifted(x, shift):
    out = ka.similar(x)
    affine(ka.get_backend(x))(out, x, shift=shift, ndrange=3)
    return out


def test_a_replayed_function_may_use_them(device, arrays):
    for shift in range(HOT):
        out = shifted(arrays[1], shift)
    device.expect(out[:3], expected(shift=HOT - 1)[:3])
