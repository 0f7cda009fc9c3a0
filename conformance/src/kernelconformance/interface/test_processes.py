"""Where a kernel's source comes from, and what happens to the process around it."""

import contextlib
import importlib
import linecache
import os
import re
import runpy
import subprocess
import sys
import textwrap

import pytest

import kernelinterface as ki

SEVEN = """
def seven(out):
    out[0] = 7
"""


def python(backend, code, *flags, script=None, **options):
    """The output of `code` in a new interpreter, with `backend` and a one-element `out` defined."""
    code = (
        "import numpy as np, kernelinterface as ki\n"
        f"backend = ki.backend({backend.name!r}, **{dict(backend.options)!r})\n"
        "out = ki.zeros(backend, 1, np.int64)\n" + textwrap.dedent(code)
    )
    if script:
        script.write_text(code)
    command = [sys.executable, *flags, *([script] if script else [] if flags else ["-c", code])]
    done = subprocess.run(command, input=code, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def ran_or_explained(output):
    """Python keeps the source of such functions only in some versions."""
    return "result [7]" in output or ("CompileError" in output and "source" in output and "file" in output)


ATTEMPT = """
try:
    ki.launch(backend, seven, out, numgroups=1)
    print("result", ki.to_numpy(out))
except ki.CompileError as error:
    print("CompileError", error)

"""


@pytest.mark.parametrize("flags", [(), ("-i",)], ids=["python-c", "repl"])
def test_a_kernel_with_no_file_runs_or_explains(backend, flags):
    output = python(backend, SEVEN + ATTEMPT, *flags)
    assert ran_or_explained(output), output


def test_a_kernel_made_by_exec_runs_or_explains(device, capsys):
    exec(SEVEN + ATTEMPT, {"ki": ki, "backend": device.backend, "out": device.zeros(1)})
    output = capsys.readouterr().out
    assert ran_or_explained(output), output


def test_a_kernel_whose_source_is_in_linecache_runs(device, monkeypatch):
    """That is where IPython and Jupyter keep a cell."""
    name, namespace = "<cell-1-conformance>", {}
    monkeypatch.setitem(linecache.cache, name, (len(SEVEN), None, SEVEN.splitlines(keepends=True), name))
    exec(compile(SEVEN, name, "exec"), namespace)
    out = device.output(1)
    device.run(namespace["seven"], out)
    device.expect(out, [7])


def test_future_annotations_and_an_odd_file_name_change_nothing(device, tmp_path):
    file = tmp_path / "a 'b' %s {c} é.py"
    file.write_text(
        "from __future__ import annotations\n"
        "import kernelinterface as ki\n"
        "def pick(out, parts: ki.Const, which: ki.Static[int], unused: NotDefined = None):\n"
        "    out[0] = parts[which][out[0]]\n"
        "def clear(out: ki.Const):\n"
        "    out[0] = 0\n"
    )
    module, out = runpy.run_path(str(file)), device.zeros(1)
    args = out, (None, device.put([5])), 1
    device.run(module["pick"], *args)
    device.expect(out, [5])
    with device.raises(IndexError) as caught:
        device.run(module["pick"], *args)
    assert str(file) in str(caught.value)
    with pytest.raises(ki.CompileError, match="Const"):
        device.run(module["clear"], out)


def test_an_edited_file_counts_once_it_is_reloaded_and_not_before(device, tmp_path, monkeypatch):
    file, out = tmp_path / "conformance_edited.py", device.zeros(1)
    file.write_text(SEVEN)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(file.stem)
    try:
        file.write_text(SEVEN.replace("7", "800"))
        with contextlib.suppress(ki.CompileError):  # The source of the function that is loaded is gone.
            device.run(module.seven, out)
        assert device.get(out)[0] in (0, 7)
        device.run(importlib.reload(module).seven, out)
        device.expect(out, [800])
    finally:
        del sys.modules[file.stem]


def test_a_helper_and_a_global_edited_between_runs_take_effect(backend, tmp_path):
    code = """
        import helpers
        def kernel(out):
            out[0] = helpers.combine(helpers.BASE, 3)
        ki.launch(backend, kernel, out, numgroups=1)
        print("result", ki.to_numpy(out))
    """
    for base, sign, expected in [(10, "+", 13), (10, "-", 7), (20, "-", 17)]:
        (tmp_path / "helpers.py").write_text(f"BASE = {base}\ndef combine(a, b):\n    return a {sign} b\n")
        assert f"result [{expected}]" in python(backend, code, "-B", script=tmp_path / "main.py")


if hasattr(os, "fork"):

    def test_a_launch_after_fork_works_or_explains(backend, tmp_path):
        code = """
            import os, signal
            def count(x):
                i = ki.get_global_id().x
                x[i] += i
            def work():
                n = 2**18 if backend.capabilities.compiled else 64
                x = ki.zeros(backend, n, np.int32)
                ki.launch(backend, count, x, ndrange=n, workgroupsize=64)
                return (ki.to_numpy(x) == np.arange(n)).all()
            work()
            if os.fork() == 0:
                signal.alarm(120)
                try:
                    print("child", work(), flush=True)
                except ki.BackendError as error:
                    print("child refused:", error, flush=True)
                os._exit(0)
            os.wait()
            print("parent", work())
        """
        output = python(backend, code, script=tmp_path / "main.py")
        refused = not backend.capabilities.host_arrays and re.search("child refused: .*fork", output)
        assert "parent True" in output and ("child True" in output or refused), output


@pytest.mark.needs("host_arrays")
def test_ctrl_c_ends_a_long_launch(backend, tmp_path):
    code = """
        import signal, threading, time
        def slow(flag, rounds):
            value = np.uint32(ki.get_global_id().x)
            for _ in range(rounds):
                value = (value ^ (value >> 7)) * 1664525 + 1
            if ki.get_global_id().x == 0:
                flag[0] = value | 1
        def interrupt():
            while not out[0]:  # This thread runs meanwhile only if the launch releases the GIL.
                time.sleep(0.01)
            signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        try:
            ki.launch(backend, slow, out, 1000, ndrange=2**42)
        except KeyboardInterrupt:
            ki.launch(backend, slow, out, 0, ndrange=1)
            print("interrupted", out)
    """
    assert "interrupted [1]" in python(backend, code, script=tmp_path / "main.py")


def test_the_process_ends_cleanly_with_work_still_queued(backend, tmp_path):
    code = SEVEN + "for _ in range(20):\n    ki.launch(backend, seven, out, numgroups=1)\n"
    assert "Traceback" not in python(backend, code, script=tmp_path / "main.py")
