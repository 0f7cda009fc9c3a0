"""`print` formats on the host, as Python does, and reaches `sys.stdout`."""

import numpy as np
import pytest

import kernelinterface as ki


def show(ints, reals, flags, label):
    n, x, flag = ints[0], reals[0], flags[0]
    print()
    print('plain text with % and {braces}, "quotes", \\ and é')
    print(n, int(n), x, flag, bool(flag), None, label)
    print(np.uint64(n), np.int8(n), reals[1], reals[2], reals[3])
    print(f"{label}: {n} {n:5d}|{int(n):<#6x}|{x:.3f} {x:+.2e} {label!r:>9} {{}} {n + 1 = }")
    print((int(n), 2), ints.shape, ints.dtype, sep=" | ", end="!\n")
    print("yes" if flag else "no", f"{x:.1f}" if flag else None, None if flag else n, None if n else ints)
    print("no newline", end="")
    print(*(n, n), sep="")


@pytest.mark.quick
def test_formatting_is_pythons(device, capsys):
    arrays = np.int64([-42]), np.float32([0.1, np.nan, -np.inf, -0.0]), np.array([True])
    show(*arrays, "tag")
    expected = capsys.readouterr().out
    device.run(show, *map(device.put, arrays), "tag")
    assert capsys.readouterr().out == expected


def show_others(wide, half, z):
    print(wide[0], float(wide[0]), half[0], z[0], f"{wide[0]:.15g}", np.array([wide[0], 2]))


def test_wide_half_and_complex_numbers(device, capsys):
    arrays = np.float64([0.1 + 0.2]), np.float16([0.1]), np.complex64([1 - 0.1j])
    show_others(*arrays)
    expected = capsys.readouterr().out
    device.run(show_others, *map(device.put, arrays))
    assert capsys.readouterr().out == expected


def count_aloud(counts):
    i = ki.get_global_id().x
    for k in range(counts[i]):
        print(i, k)
    assert counts[i] != 9


def test_each_items_lines_are_whole_and_in_order(device, capsys):
    counts = np.arange(70) % 4
    device.run(count_aloud, device.put(counts), items=70)
    lines = [tuple(map(int, line.split())) for line in capsys.readouterr().out.splitlines()]
    assert sorted(lines, key=lambda line: line[0]) == [(i, k) for i in range(70) for k in range(counts[i])]
    ki.synchronize(device.backend)
    assert not capsys.readouterr().out


def test_no_line_is_lost_from_a_long_output(device, capsys):
    device.run(count_aloud, device.put([10] * 500), items=500)
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(
        f"{i} {k}" for i in range(500) for k in range(10)
    )


def test_what_was_printed_before_an_error_appears(device, capsys):
    with device.raises(AssertionError):
        device.run(count_aloud, device.put([9]))
    assert capsys.readouterr().out == "".join(f"0 {k}\n" for k in range(9))


def say_id():
    print(ki.get_global_id().x)


@pytest.mark.needs("compiled")
def test_four_mebibytes_of_numbers_are_kept_between_waits(device, capsys):
    device.run(say_id, items=1 << 19)
    assert sorted(map(int, capsys.readouterr().out.split())) == list(range(1 << 19))
