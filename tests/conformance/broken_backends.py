"""Backends with one mistake each. None has a race detector, so the suite's own checks must find it."""

import numpy as np
from minimal_backend import MinimalBackend, as_bytes

import kernelinterface as ki
from kernelcompiler import ir


class PluginOf:
    def __init__(self, backend, version=1):
        self.plugin = ki.Plugin(backend, version)

    @ki.hookimpl
    def kernelinterface_backend(self):
        return self.plugin


def rewriting(rule, base=MinimalBackend):
    """`rule(builder, node, args)` gives what replaces a node, or None to keep it."""

    class Rewriter(ir.Rewriter):
        def node(self, node):
            return rule(self.builder, node, self.values(node.args)) or self.copy(node)

    class Rewriting(base):
        def build(self, kernel, example):
            return super().build(Rewriter().kernel(kernel), example)

    return PluginOf(Rewriting)


def launching(change):
    """`change(args, geometry)` gives those that are launched instead."""

    class Launching(MinimalBackend):
        def launcher(self, function, options):
            dispatcher = super().launcher(function, options)
            return ki.Launcher(lambda function, *launch: dispatcher.run(function, *change(*launch)))

    return PluginOf(Launching)


def is_op(node, name):
    return isinstance(node, ir.Op) and node.op == name


@rewriting
def idle_barrier(builder, node, args):
    return isinstance(node, ir.Barrier) and builder.emit(ir.Fence())


@rewriting
def swapped_axes(builder, node, args):
    def swap(value):
        is_local = isinstance(value, ir.Id) and value.kind is ir.IdKind.LOCAL and value.axis < 2
        return ir.Id(value.kind, 1 - value.axis, value.type) if is_local else value

    return isinstance(node, ir.Store) and builder.emit(ir.Store(node.buffer, *map(swap, args)))


@rewriting
def truncating_division(builder, node, args):
    return is_op(node, "floordiv") and builder.op("quot", *args)


@rewriting
def logical_shift(builder, node, args):
    if is_op(node, "shr"):
        return builder.cast(builder.op("shr", *(builder.cast(a, a.type.unsigned) for a in args)), node.type)


@rewriting
def signed_comparison(builder, node, args):
    if is_op(node, "lt") and args[0].type.is_int:
        return builder.op("lt", *(builder.cast(arg, arg.type.signed) for arg in args))


@rewriting
def contraction(builder, node, args):
    if is_op(node, "add") and node.type.is_float and is_op(args[0], "mul"):
        return builder.op("fma", *args[0].args, args[1])


@rewriting
def rounding_up(builder, node, args):
    return is_op(node, "rint") and builder.op("floor", builder.op("add", args[0], 0.5))


@rewriting
def unchecked_indices(builder, node, args):
    return isinstance(node, ir.Index) and builder.op("mod", *args[:2])


@rewriting
def forgotten_fill(builder, node, args):
    return isinstance(node, ir.Fill) and builder.emit(ir.Barrier())


def add_in_two_steps(builder, node, args):
    if isinstance(node, ir.Atomic) and node.op == "add":
        old = builder.emit(ir.Load(node.buffer, args[0], node.type))
        builder.emit(ir.Store(node.buffer, args[0], builder.op("add", old, args[1])))
        return old


non_atomic_add = rewriting(add_in_two_steps, type(ki.backend("cpu")))


@launching
def running_padding(args, geometry):
    whole = ki.Dim3(*(count * size for count, size in zip(geometry.num_groups, geometry.group)))
    return args, geometry._replace(extents=whole, padded=False)


@launching
def missing_last_group(args, geometry):
    x, y, z = geometry.extents
    return args, geometry._replace(extents=ki.Dim3(x - x % geometry.group.x, y, z))


@launching
def ignored_strides(args, geometry):
    def dense(array):
        is_transposed = isinstance(array, ki.DeviceArray) and array.T.is_contiguous
        return array.restride(array.shape, None) if is_transposed else array

    return tuple(map(dense, args)), geometry


@PluginOf
class unordered_copy(MinimalBackend):
    """Launches wait in a queue, which copies on the device overtake."""

    def __init__(self, device=0):
        super().__init__(device)
        self.queue = []

    def launcher(self, function, options):
        dispatcher = super().launcher(function, options)
        return ki.Launcher(lambda *launch: self.queue.append((dispatcher.run, launch)))

    def synchronize(self):
        while self.queue:
            run, launch = self.queue.pop(0)
            run(*launch)
        super().synchronize()


@PluginOf
class overlong_copy(MinimalBackend):
    """Copies to the device go in whole words."""

    def copy(self, dst, src):
        super().copy(dst, src)
        if isinstance(dst, ki.DeviceArray):
            end = dst.offset + len(as_bytes(dst))
            np.frombuffer(dst.memory, np.uint8)[end : end + -end % 4] = 0


@PluginOf
class lost_errors(MinimalBackend):
    def synchronize(self):
        self.pending.error = None


@PluginOf
class empty(ki.Backend):
    capabilities = ki.Capabilities(max_group_size=256)
    allocate = copy = compile = launch = synchronize = lambda *args, **options: object()


@PluginOf
class incomplete(ki.Backend):
    capabilities = ki.Capabilities()
    allocate = compile = launch = lambda *args: None


@PluginOf
class undeclared(MinimalBackend):
    capabilities = None


@PluginOf
class exiting(MinimalBackend):
    def __init__(self):
        raise SystemExit("no device")


@PluginOf
class unhashable(MinimalBackend):
    options = {"devices": [0]}


@PluginOf
class demanding(MinimalBackend):
    def __init__(self, address):
        super().__init__()


@PluginOf
class indescribable(MinimalBackend):
    def devices(self):
        raise OSError("the driver hung up")


alias = PluginOf(MinimalBackend)
outdated = PluginOf(MinimalBackend, version=0)
hookless = object()
