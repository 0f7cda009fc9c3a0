"""Drives pdb in another process."""

import os
import re
import subprocess
import sys

import pytest

SCRIPT = """\
import numpy as np
import kernelabstractions as ka

SCALE = 10

def scaled(value):
    result = value * SCALE
    return result

@ka.kernel(padding="skip")
def reverse(a, out, stop):
    i = ka.index()
    tile = ka.localmem(4, np.float32)
    x = a[i]
    if i >= stop:
        breakpoint()
    tile[i] = x
    ka.barrier()
    y = scaled(tile[3 - i])
    print("stored", i)
    out[i] = y

backend = ka.backend("debug")
out = ka.zeros(backend, LENGTH, np.float32)
reverse(backend, 4)(ka.asarray(backend, np.arange(4, dtype=np.float32)), out, 1, ndrange=4)
finished = True
print("result", ka.to_numpy(out).tolist())
"""
RESULT = "result [30.0, 20.0, 10.0, 0.0]"
# Before 3.13, Python stops after a breakpoint and not on it.
ARRIVE = ["next"] if sys.version_info >= (3, 13) else []


@pytest.fixture
def session(tmp_path):
    def run(*commands, hook="", length=4):
        (tmp_path / "program.py").write_text(SCRIPT.replace("LENGTH", str(length)))
        environment = os.environ | {"PYTHONBREAKPOINT": hook, "HOME": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "program.py"],
            input="".join(f"{command}\n" for command in commands),
            **{"cwd": tmp_path, "env": environment, "text": True, "timeout": 120},
            **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT},
        )
        return done.stdout.split("(Pdb) ")

    return run


def place(reply):
    line, function = re.search(r"> \S*program.py\((\d+)\)([\w<>]+)\(\)", reply).groups()
    return int(line), function


def test_stepping_follows_one_item_across_a_barrier_and_into_a_helper(session):
    script = [
        ("p i, x, a, SCALE", "(1, np.float32(1.0), array([0., 1., 2., 3.], dtype=float32), 10)"),
        ("list", "->\t    tile[i] = x"),
        ("next", (18, "reverse")),
        ("next", (19, "reverse")),
        ("p i, tile.tolist()", "(1, [0.0, 1.0, 2.0, 3.0])"),
        ("step", (6, "scaled")),
        ("next", (7, "scaled")),
        ("p value", "np.float32(2.0)"),
        ("where", "program.py(19)reverse()\n-> y = scaled(tile[3 - i])\n> "),
        ("longlist", "def scaled(value):"),
        ("up", (19, "reverse")),
        ("p x", "np.float32(1.0)"),
        ("next", (20, "reverse")),
        ("next", "stored 1"),
        ("p y", "np.float32(20.0)"),
        ("next", "--Return--"),
        ("next", (26, "<module>")),
        ("continue", RESULT),
    ]
    replies = session(*ARRIVE, *(command for command, _ in script))[len(ARRIVE) :]
    assert place(replies[0]) == (17, "reverse")
    assert len(replies) == len(script) + 1
    for (command, expected), reply in zip(script, replies[1:]):
        assert expected in reply if isinstance(expected, str) else place(reply) == expected, command


def test_continue_goes_to_the_next_item_and_to_breakpoints_set_in_pdb(session):
    replies = session("p i", "c", "p i", "c", "p i", "break 8, value == 1", "c", "up", "p i", "c")
    assert [replies[k].strip() for k in (1, 3, 5, 9)] == ["1", "2", "3", "2"]
    assert place(replies[7]) == (8, "scaled")
    assert RESULT in replies[-1]


def test_a_failure_is_shown_where_it_happens(session):
    replies = session(*ARRIVE, "until 21", "next", "continue", length=1)
    assert "IndexError: index 1" in replies[-2] and place(replies[-2]) == (21, "reverse")
    assert "IndexError" in replies[-1]


def test_quit_ends_the_launch(session):
    assert "result" not in "".join(session("quit", "y"))


def test_pythonbreakpoint_is_honoured(session):
    (silent,) = session(hook="0")
    (custom,) = session(hook="traceback.print_stack")
    assert RESULT in silent and RESULT in custom
    assert custom.count("line 16, in reverse") == 3
