"""`@kernel` on methods."""

import copy
import dataclasses
import gc
import pickle
import types
import weakref
from typing import Any, NamedTuple

import numpy as np
import pytest

import kernelabstractions as ka

HOT = 130


@ka.kernel
def count(out):
    out[ka.index()] = ka.index()


@dataclasses.dataclass
class Line:
    slope: int
    x: Any
    OFFSET = 100
    kept = count

    def at(self, i):
        return self.slope * self.x[i]

    @ka.kernel
    def draw(self, out, *, shift=0):
        """Writes the line's values."""
        out[ka.index()] = self.at(ka.index()) + shift

    @ka.kernel(inbounds=True)
    def steeper(this, out):
        out[ka.index()] = dataclasses.replace(this, slope=this.slope + 1).at(ka.index())

    @ka.kernel
    @classmethod
    def outer_class(cls, out):
        out[ka.index()] = cls.OFFSET

    @classmethod
    @ka.kernel
    def inner_class(cls, out):
        out[ka.index()] = cls.OFFSET

    @ka.kernel
    @staticmethod
    def outer_static(out):
        out[ka.index()] = 200

    @staticmethod
    @ka.kernel
    def inner_static(out):
        out[ka.index()] = 200


class Raised(Line):
    OFFSET = 200

    def at(self, i):
        return super().at(i) + 1


@pytest.fixture
def line(device):
    return Line(2, device.put(np.arange(3)))


@pytest.fixture
def out(device):
    return device.zeros(3)


@pytest.mark.quick
def test_self_is_the_first_argument(device, line, out):
    line.draw(device.backend)(out, ndrange=3)
    device.expect(out, [0, 2, 4])
    Raised(3, line.x).draw(device.backend, 2, 3)(out, shift=10)
    device.expect(out, [11, 14, 17])
    Line.draw(device.backend)(line, out, ndrange=3)
    device.expect(out, [0, 2, 4])
    line.steeper(device.backend).over(3)(out)
    device.expect(out, [0, 3, 6])


def test_it_has_what_other_kernels_have(device, line, out):
    bound = line.draw(device.backend)
    assert line.draw.__name__ == "draw" and line.steeper.options.inbounds and bound.backend is device.backend
    assert line.draw.__doc__ == Line.draw.__doc__ == "Writes the line's values."
    assert "Line.draw" in repr(line.draw) and "Line.draw" in repr(bound)
    assert bound.inspect(out, ndrange=3, stage="ir").strip() and bound.explain(out, shift=1, ndrange=3)
    with pytest.raises(TypeError, match="bound to a backend"):
        line.draw(out, ndrange=3)
    with pytest.raises(TypeError, match="missing 1 required argument: out"):
        bound(ndrange=3)


def test_changes_to_the_fields_take_effect(device, line, out):
    bound = line.draw(device.backend)
    for line.slope in range(HOT):
        bound(out, ndrange=3)
        line.draw(device.backend)(out, ndrange=3)
    line.slope, line.x = 5, device.put(np.int32([1, 0, 2]))
    bound(out, ndrange=3)
    device.expect(out, [5, 0, 10])


def test_the_object_is_not_kept(device, out):
    line = Line(2, device.put(np.arange(3)))
    for _ in range(HOT):
        line.draw(device.backend)(out, shift=1, ndrange=3)
    ka.synchronize(device.backend)
    reference = weakref.ref(line)
    del line
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("name", ["outer_class", "inner_class", "outer_static", "inner_static"])
def test_class_methods_and_static_methods(device, line, name):
    for owner in (Raised, Raised(2, line.x)):
        for method in (getattr(owner, name), pickle.loads(pickle.dumps(getattr(owner, name)))):
            method(device.backend)(out := device.zeros(3), ndrange=3)
            device.expect(out, [200] * 3)


def test_a_class_method_that_is_not_bound_through_get(device, out):
    """As from Python 3.13."""
    types.MethodType(vars(Line)["inner_class"].__func__, Raised)(device.backend, ndrange=3)(out)
    device.expect(out, [200] * 3)


def test_a_kernel_that_a_class_only_keeps_is_no_method(device, line, out):
    assert line.kept is count


class Pair(NamedTuple):
    first: int
    second: int

    @ka.kernel
    def spread(self, out):
        out[ka.index()] = self.first + self.second * ka.index()


class Plain:
    @ka.kernel
    def run(self):
        pass


def test_self_must_be_what_kernels_take(device, out):
    Pair(1, 2).spread(device.backend)(out, ndrange=3)
    device.expect(out, [1, 3, 5])
    with pytest.raises(TypeError, match="`self` is a Plain.*dataclasses"):
        Plain().run(device.backend)(ndrange=1)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_a_copy_launches_on_the_copy_of_its_object(device, line, out, clone):
    line.launch = line.draw(device.backend, 2, 3)
    other, method = clone((line, line.draw))
    other.slope = 7
    other.launch(out)
    device.expect(out, [0, 7, 14])
    method(device.backend)(out, shift=1, ndrange=3)
    device.expect(out, [1, 8, 15])
