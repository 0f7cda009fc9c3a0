"""A plugin that is wrong gets an error that names the cause, and breaks no other."""

import numpy as np
import pytest

import kernelinterface as ki


def seven(out):
    out[0] = 7


@pytest.mark.parametrize(
    ("name", "target", "words"),
    [
        ("incomplete", "broken_backends:incomplete", "does not implement copy, synchronize"),
        ("undeclared", "broken_backends:undeclared", "capabilities"),
        ("outdated", "broken_backends:outdated", "interface version 0"),
        ("hookless", "broken_backends:hookless", "kernelinterface_backend"),
        ("exiting", "broken_backends:exiting", "no device"),
        ("unhashable", "broken_backends:unhashable", "devices= must be hashable"),
        ("uninstalled", "no_such_driver", "no_such_driver"),
        ("explosive", "explosive_plugin", "the driver is too old"),
    ],
)
def test_a_wrong_plugin_is_named_and_harms_no_other(register, tmp_path, capsys, name, target, words):
    register(**{name: target})
    (tmp_path / "plugins" / "explosive_plugin.py").write_text("raise OSError('the driver is too old')")
    with pytest.raises(ki.BackendError, match=f"{name}.*{words}"):
        ki.backend(name)
    working = ki.backends()
    assert name not in working and {"cpu", "debug", "minimal"} <= set(working)
    ki.versioninfo()
    assert f"{name}: unavailable" in capsys.readouterr().out
    out = ki.zeros(ki.backend("minimal"), 1, np.int32)
    ki.launch(ki.backend("minimal"), seven, out, numgroups=1)
    assert out.item() == 7


def test_odd_plugins_harm_no_other(register, capsys):
    register(**{name: f"broken_backends:{name}" for name in ("alias", "demanding", "indescribable")})
    minimal = ki.backend("minimal")
    ki.versioninfo()
    report = capsys.readouterr().out
    assert "missing a required argument: 'address'" in report and "the driver hung up" in report
    assert "backend('minimal'" in report and (minimal.name, ki.backend("alias").name) == ("minimal", "alias")


def test_types_may_be_declared_in_any_spelling():
    assert ki.Capabilities(types={np.float32, "int8"}).types == ki.dtypes("float32", "int8")


def add_atomically(out):
    ki.atomic_add(out, 0, 1)


def shuffle(out):
    out[0] = ki.shfl_down(out[0], 1)


@pytest.mark.parametrize(("function", "intrinsic"), [(add_atomically, "atomic"), (shuffle, "sub.group")])
def test_an_intrinsic_that_the_backend_lacks_is_named(register, function, intrinsic):
    backend = ki.backend("minimal")
    with pytest.raises(ki.CompileError, match=intrinsic) as caught:
        ki.launch(backend, function, ki.zeros(backend, 1, np.int32), numgroups=1)
    assert ("atomic_add" if function is add_atomically else "shfl_down") in str(caught.value)
