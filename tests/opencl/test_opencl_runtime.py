"""What the backend adds to conformance: the driver's failures, threads, memory, and pyopencl's objects."""

import gc
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelcompiler.writers.names import entry_point

cl = pytest.importorskip("pyopencl")
cl_array = pytest.importorskip("pyopencl.array")
from kernelabstractions_opencl import _backend, _program, _queue  # noqa: E402

N = 64
RAMP = np.arange(N, dtype=np.float32)


@ka.kernel
def add(out, x, amount):
    i = ka.index()
    out[i] = x[i] + amount


@pytest.fixture
def gate(opencl):
    """An event that holds work back until `open_gate`."""
    event = cl.UserEvent(opencl.context)
    yield event
    if event.command_execution_status != cl.command_execution_status.COMPLETE:
        open_gate(event)
    ka.synchronize(opencl)


def open_gate(event):
    event.set_status(cl.command_execution_status.COMPLETE)


def apart(function):
    """Call it on another thread, which is ordered after nothing."""
    return ThreadPoolExecutor(1).submit(function).result(timeout=20)


@pytest.fixture
def stranger(opencl):
    """A queue in a context that is not the backend's."""
    context = cl.Context([opencl.cl_device])  # On Intel's runtime, a queue does not keep its context alive.
    yield cl.CommandQueue(context)


# Code


def test_inspect_shows_what_the_driver_gets(opencl):
    x = ka.zeros(opencl, N, np.float32)
    for stage in ("llvm", "native"):
        text = add(opencl).inspect(x, x, 1, ndrange=N, stage=stage)
        assert ("OpEntryPoint" if opencl.spirv else "kernel void ka_add(") in text


def test_a_failed_build_shows_the_log(opencl):
    with pytest.raises(ki.BackendError, match="(?s)Its log:.*no_such_name"):
        _program.build(opencl.context, opencl.cl_device, "kernel void k() { no_such_name; }", "")


def test_binaries_are_kept_and_a_refused_one_is_replaced(opencl, monkeypatch, tmp_path):
    monkeypatch.setenv("KA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(_program, "is_pocl", lambda device: False)
    monkeypatch.setattr(_program.cache, "_edited_since_import", lambda package: False)
    made, create = [], _program._Program
    monkeypatch.setattr(_program, "_Program", lambda *args: made.append(len(args)) or create(*args))

    def build():
        program = _program.build(
            opencl.context, opencl.cl_device, "kernel void k(global int *a) { *a = 1; }", ""
        )
        assert cl.Kernel(program, "k").num_args == 1

    build()
    build()
    monkeypatch.setattr(_program.cache, "fetch", lambda *args: b"no binary of this driver")
    build()
    from_source, from_binary = 2, 3
    assert made == [from_source, from_binary, from_binary, from_source]


def test_names_are_only_hints(open_opencl):
    def sqrt(local, M_PI, 变量):
        float = ka.index()
        local[float] = M_PI[float] + 变量

    for backend in {open_opencl(), open_opencl(program="c")}:
        x = ka.asarray(backend, RAMP)
        ka.kernel(sqrt)(backend)(x, x, 2, ndrange=N)
        assert (ka.to_numpy(x) == RAMP + 2).all()
    assert entry_point('é"){}\n#error */ \\') == "ka_error"


def test_nesting_past_the_limit_of_a_c_parser(open_opencl, tmp_path):
    lines = ["def ladder(out, x):", " i = ka.index()", " if x[i] == 0: out[i] = 1"]
    lines += (f" elif x[i] == {k}: out[i] = {k + 1}" for k in range(1, 270))
    lines += [
        " else:",
        "  for k in range(x[i]):",
        "   if k == 3: continue",
        "   if k == 9: break",
        "   out[i] -= k",
    ]
    (file := tmp_path / "ladder.py").write_text("\n".join(lines))
    exec(compile(file.read_text(), str(file), "exec"), namespace := {"ka": ka})
    backend = open_opencl(program="c")
    out, x = ka.zeros(backend, 272, np.int32), ka.asarray(backend, np.arange(272, dtype=np.int32))
    ka.kernel(namespace["ladder"], inbounds=True)(backend)(out, x, ndrange=272)
    assert ka.to_numpy(out).tolist() == [*range(1, 271), -33, -33]


@pytest.mark.parametrize("waits", [False, True])
def test_private_arrays_of_a_large_group_overflow_no_stack(opencl, waits):
    @ka.kernel
    def hoard(out, x, waits: ka.Static):
        i, mine = ka.index(), ka.private(size, np.float32)
        for k in range(size):
            mine[k] = k + x[i]
        if waits:
            ka.barrier()
        out[i] = mine[int(x[i])]

    size, group = opencl.target.max_private_memory // 4, opencl.capabilities.max_group_size
    host = np.arange(group, dtype=np.float32) % 7
    x = ka.asarray(opencl, host)
    if waits and 4 * size * group > opencl.hardware.group_stack:
        with pytest.raises(ValueError, match="private memory.*workgroupsize of at most"):
            hoard(opencl, group)(x, x, waits, ndrange=group)
        group = 1 << (opencl.hardware.group_stack // (4 * size)).bit_length() - 1
    hoard(opencl, group)(x, x, waits, ndrange=len(host))
    assert (ka.to_numpy(x) == 2 * host).all()


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
def test_oclgrind_finds_nothing_in_the_barrier_tests(tmp_path):
    log = tmp_path / "log"
    modules = [f"kernelconformance.interface.test_{area}" for area in ("barriers", "live_items")]
    suite = ["-m", "pytest", "-q", "--pyargs", *modules]
    options = ["--backend=opencl", "--backend-option=platform=oclgrind", "-p", "no:cacheprovider"]
    command = ["oclgrind", "--data-races", "--log", log, sys.executable, *suite, *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert log.read_text() == ""


@pytest.fixture
def small_groups(monkeypatch):
    """A driver that allows each kernel 16 items in a group. Gives the sizes that it is asked to run."""
    sizes, enqueue = [], _program.enqueue_nd_range_kernel
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *args: 16)
    monkeypatch.setattr(_program, "is_nvidia", lambda device: False)
    monkeypatch.setattr(
        _program, "enqueue_nd_range_kernel", lambda *args: sizes.append(math.prod(args[3])) or enqueue(*args)
    )
    return sizes


def number(out, how: ka.Static):
    i = ka.index()
    out[i] = i if how == "alone" else ka.index(ka.Local) if how == "ids" else ka.group_scan(max, i % 32)


@pytest.mark.parametrize("how", ["alone", "ids", "barriers"])
def test_groups_keep_to_the_built_kernels_own_limit(opencl, small_groups, how):
    backend, out = type(opencl)(**opencl.options), np.full(N, -1, np.int32)
    backend.hardware = backend.hardware._replace(cpu=True, sub_group_size=None)
    backend.capabilities = backend.hardware.capabilities()
    on_device = ka.asarray(backend, out)
    ka.kernel(number)(backend, 32)(on_device, how, ndrange=N - 3)
    out[: N - 3] = np.arange(N - 3) % (N if how == "alone" else 32)
    assert (ka.to_numpy(on_device) == out).all()
    assert small_groups == [16 if how == "alone" else 1]


def test_a_gpu_refuses_a_group_beyond_the_built_kernels_limit(opencl, small_groups):
    backend = type(opencl)(**opencl.options)
    backend.hardware = backend.hardware._replace(cpu=False)
    out = ka.zeros(backend, N, np.int32)
    with pytest.raises(ValueError, match="32 items.*workgroupsize of at most 16"):
        ka.kernel(number)(backend, 32)(out, "ids", ndrange=N)
    ka.kernel(number)(backend, 16)(out, "ids", ndrange=N)
    assert (ka.to_numpy(out) == np.arange(N) % 16).all() and small_groups == [16]


# Memory


def test_a_fill_that_reaches_far_is_left_to_a_kernel(opencl, monkeypatch):
    sizes, fill = [], cl.enqueue_fill_buffer
    x = ka.zeros(opencl, N, np.int32)
    monkeypatch.setattr(_backend, "_FILL_LIMIT", 128)
    monkeypatch.setattr(cl, "enqueue_fill_buffer", lambda *args: sizes.append(args[-1]) or fill(*args))
    x[3:-1].fill(0x01020304)
    assert ka.to_numpy(x).tolist() == [0] * 3 + [0x01020304] * (N - 4) + [0]
    x[:4].fill(0)
    assert sizes == [16]


@pytest.mark.parametrize("placement", [{}, {"access": "read"}, {"memory": "unified"}])
def test_no_room_is_a_memory_error(opencl, placement):
    if "memory" in placement and not opencl.capabilities.unified_memory:
        pytest.skip("the device has no unified memory")
    with pytest.raises(MemoryError, match="no room"):
        ka.allocate(opencl, 1 << 50, np.uint8, **placement)


def test_the_drivers_own_refusal_is_a_memory_error(opencl):
    with pytest.raises(MemoryError):
        opencl.create_memory(1 << 50)


@pytest.mark.parametrize("access, flag", [("read", "READ_ONLY"), ("write", "WRITE_ONLY")])
def test_access_reaches_the_driver(opencl, access, flag):
    assert ka.zeros(opencl, N, np.float32, access=access).memory.handle.flags & getattr(cl.mem_flags, flag)


def test_freed_memory_is_reused(opencl):
    handle = ka.allocate(opencl, 77777, np.uint8).memory.handle
    assert ka.allocate(opencl, 77777, np.uint8).memory.handle is handle


def test_an_array_of_another_backend_is_refused(opencl, stranger):
    other = ki.backend("opencl", queue=stranger)
    with pytest.raises(TypeError, match="opencl"):
        add(opencl)(ka.zeros(opencl, N, np.float32), ka.zeros(other, N, np.float32), 1, ndrange=N)


# Order


def test_each_thread_has_a_queue(opencl, gate):
    ki.wait_event(opencl, gate)
    assert (apart(lambda: ka.to_numpy(ka.asarray(opencl, RAMP))) == RAMP).all()


def test_threads_do_not_mix_up_their_arguments(opencl):
    def count(step):
        x = ka.zeros(opencl, N, np.float32)
        for _ in range(300):
            add(opencl)(x, x, step, ndrange=N)
        return set(ka.to_numpy(x).tolist())

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count, range(1, 5))) == [{300}, {600}, {900}, {1200}]


def test_an_event_orders_another_thread_and_memory_outlives_its_array(opencl, gate):
    x = ka.zeros(opencl, N, np.float32)
    add(opencl)(x, ka.asarray(opencl, RAMP), 1, ndrange=N, wait_on=[gate])
    event = ki.record_event(opencl)

    def later():
        scribble = ka.ones(opencl, N, np.float32)  # It must not get the memory of the temporary.
        ka.synchronize(opencl)
        add(opencl)(x, x, 2, ndrange=N, wait_on=[event])
        assert not event.done()
        open_gate(gate)
        return ka.to_numpy(x), scribble

    assert (apart(later)[0] == RAMP + 3).all()


def test_an_event_orders_another_context(opencl, stranger, gate):
    ki.wait_event(opencl, gate)
    event, other = ki.record_event(opencl), ki.backend("opencl", queue=stranger)
    threading.Timer(0.05, open_gate, [gate]).start()
    ki.wait_event(other, event)
    ka.synchronize(other)
    assert event.done()


def test_a_new_priority_is_a_new_queue_that_follows_the_old(opencl, gate, monkeypatch):
    """No driver here has the extension, so the test puts another property in its place."""
    if opencl.cl_device.version < "OpenCL 2":
        pytest.skip("the driver's queues take no list of properties")
    profiling = cl.command_queue_properties.PROFILING_ENABLE
    monkeypatch.setattr(_queue, "_PRIORITY", cl.command_queue_info.PROPERTIES)
    monkeypatch.setitem(_queue._PRIORITIES, "high", profiling)
    queue = _queue.OpenCLQueue(cl.CommandQueue(opencl.context), takes_priority=True)
    queue.follow(gate)
    queue.set_priority("high")
    marker = queue.mark()
    time.sleep(0.02)
    assert queue.handle.properties == profiling and not queue.reached(marker)
    open_gate(gate)
    queue.wait(marker)


def test_a_process_may_end_with_work_queued(opencl, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import kernelabstractions as ka\n"
        f"x = ka.allocate(ka.backend('opencl', **{dict(opencl.options)}), 1 << 20, 'f4')\n"
        f"def fill(i): x[i] = {os.getpid()}\n"  # Code that no driver has in its cache.
        "ka.foreach_index(fill, x)\n"
    )
    subprocess.run([sys.executable, script], check=True, timeout=120)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_cannot_use_the_driver_through_a_new_backend(opencl):
    if not (child := os.fork()):
        try:
            ka.zeros(type(opencl)(**opencl.options), N, np.float32)
        except ki.BackendError as error:
            os._exit("forked" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_waiting_can_be_interrupted(opencl, gate, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    x = ka.asarray(opencl, RAMP)
    add(opencl)(x, x, 1, ndrange=N, wait_on=[gate])
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        ka.to_numpy(x)
    open_gate(gate)
    assert (ka.to_numpy(x) == RAMP + 1).all()


def test_a_script_that_ends_with_a_launch_still_prints(opencl):
    script = f"""if True:
        import kernelabstractions as ka
        hello = ka.kernel_from_source("def hello(n): print('hello', n)")
        hello(ka.backend("opencl", **{dict(opencl.options)}))(7, ndrange=1)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "hello 7\n"


# pyopencl


def test_a_pyopencl_array_is_an_argument_in_its_own_queues_order(opencl, gate):
    queue = cl.CommandQueue(opencl.context)
    source, theirs = cl_array.to_device(queue, RAMP), cl_array.to_device(queue, 0 * RAMP)
    cl.enqueue_copy(queue, theirs.data, source.data, wait_for=[gate])
    add(opencl)(theirs[8:], theirs[8:], 1, ndrange=N - 8)
    open_gate(gate)
    assert (theirs.get() == RAMP + (RAMP >= 8)).all()


def test_a_pyopencl_array_belongs_to_the_open_backend_of_its_context(opencl, stranger):
    theirs = cl_array.to_device(stranger, RAMP)
    with pytest.raises(TypeError, match="queue=array.queue"):
        ka.get_backend(theirs)
    assert ki.backend("opencl", queue=stranger) is ka.get_backend(theirs)
    assert (ka.to_numpy(theirs) == RAMP).all() and (ka.to_numpy(ka.asarray(opencl, theirs)) == RAMP).all()


def test_views_pass_both_ways_with_no_copy(opencl):
    ours = ka.asarray(opencl, RAMP)
    theirs = opencl.to_pyopencl(ours.reshape(8, 8)[2:].T)
    back = ka.asarray(opencl, theirs, copy=False)
    assert (
        theirs.queue == opencl.queue
        and ki.layouts.may_overlap(back, ours[16:])
        and not ki.layouts.may_overlap(back, ours[:16])
    )
    ours[16:17].fill(-1)
    expected = np.where(RAMP == 16, -1, RAMP).reshape(8, 8)[2:].T
    del ours, back
    gc.collect()
    ka.ones(opencl, N, np.float32)  # It must not get the memory that pyopencl still has.
    assert (theirs.get() == expected).all()


def test_sub_buffers_are_seen_to_overlap_their_parent(opencl):
    start = opencl.cl_device.mem_base_addr_align // 8
    whole = cl_array.to_device(opencl.queue, np.arange(2 * start).astype(np.uint8))
    half = cl_array.Array(opencl.queue, start, np.uint8, data=whole.data.get_sub_region(start, start))
    first, second = ka.asarray(opencl, (whole, half), copy=False)
    assert ki.layouts.may_overlap(first[start:], second) and not ki.layouts.may_overlap(first[:start], second)
    assert (ka.to_numpy(second) == whole.get()[start:]).all()


def test_sub_buffers_outlive_their_parent_and_are_still_seen_to_overlap(opencl):
    step = opencl.cl_device.mem_base_addr_align // 8
    host = np.arange(3 * step).astype(np.uint8)
    buffers = [cl_array.to_device(opencl.queue, host).data for _ in range(2)]
    regions = [buffers[k].get_sub_region(start, 2 * step) for k, start in ((0, 0), (0, step), (1, 0))]
    del buffers
    gc.collect()
    theirs = tuple(cl_array.Array(opencl.queue, 2 * step, np.uint8, data=region) for region in regions)
    first, second, unrelated = ka.asarray(opencl, theirs, copy=False)
    assert ki.layouts.may_overlap(first[step:], second) and not ki.layouts.may_overlap(first[:step], second)
    assert not ki.layouts.may_overlap(first, unrelated)
    add(opencl)(theirs[1], theirs[2], 0, ndrange=2 * step)
    assert (theirs[1].get() == host[: 2 * step]).all()


def test_arrays_in_shared_virtual_memory_are_arguments_and_are_seen_to_overlap(opencl):
    if not opencl.capabilities.unified_memory:
        pytest.skip("the device has no shared virtual memory")
    allocator = cl.tools.SVMAllocator(opencl.context, queue=opencl.queue)
    theirs = cl_array.to_device(opencl.queue, RAMP, allocator)
    add(opencl)(theirs, theirs, 1, ndrange=N)
    assert (theirs.get() == RAMP + 1).all()
    assert ki.layouts.may_overlap(*ka.asarray(opencl, (theirs[1:], theirs[:2])))


def test_an_array_that_outgrows_its_buffer_is_refused(opencl):
    buffer = cl_array.to_device(opencl.queue, RAMP).data
    with pytest.raises(ValueError, match="outside its buffer of 256 bytes"):
        ka.asarray(opencl, cl_array.Array(opencl.queue, N, np.float32, data=buffer, offset=4))


def test_a_backend_on_the_users_queue(opencl, stranger):
    theirs = cl_array.to_device(stranger, RAMP)
    with pytest.raises(TypeError, match="queue=array.queue"):
        add(opencl)(theirs, theirs, 1, ndrange=N)
    backend = ka.backend("opencl", queue=stranger)
    add(backend)(theirs, theirs, 1, ndrange=N)
    assert backend.queue == stranger and (theirs.get() == RAMP + 1).all()
    with pytest.raises(ki.BackendError, match="takes a pyopencl.CommandQueue"):
        ka.backend("opencl", queue=stranger.context)
