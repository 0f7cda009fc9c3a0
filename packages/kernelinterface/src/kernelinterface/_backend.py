"""What a backend implements. These docstrings are the specification."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from ._capabilities import Capabilities
from ._errors import BackendError
from ._geometry import Dim3, Geometry, default_group
from ._options import Options
from ._staging import Outline, Routine

if TYPE_CHECKING:
    from ._array import DeviceArray

MemoryKind: TypeAlias = Literal["device", "unified", "pinned"]
Access: TypeAlias = Literal["readwrite", "read", "write"]
Stage: TypeAlias = Literal["ir", "llvm", "native"]
HostArray: TypeAlias = np.ndarray[Any, Any]
Replay: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any] | None]


class Call(NamedTuple):
    """One launch of a plain Python function."""

    function: Any
    args: tuple[Any, ...]
    """With any keyword arguments, which `KeywordNames.unpack` takes apart from the others."""
    geometry: Geometry
    options: Options


class Executable(Protocol):
    """What `Backend.compile` returns."""

    def inspect(self, stage: Stage) -> str:
        """The generated code as text. With no such stage, it should give the nearest that it has."""


class Launcher:
    """Runs one function's code, with one set of options, for any arguments and geometry.

    `run(function, args, geometry)` is called on every launch that has no option of the backend's own. So a
    backend may replace it, at any time, with a faster callable, and anyone may wrap it. `function` may be any
    closure over the code first given.
    """

    __slots__ = ("run",)
    interceptors: ClassVar[list[Any]] = []
    """Those that `intercept` has installed."""

    def __init__(self, run: Callable[[Any, tuple[Any, ...], Geometry], None]) -> None:
        self.run = run

    def shortcut(
        self, fallback: Callable[..., Any], names: tuple[str, ...], known: Any, function: Any = None
    ) -> Callable[..., Any] | None:
        """Optional: a quicker callable in place of `fallback`, to which it passes what it does not answer.

        Each of `known`, the latest first, is a tuple of plain values for the parameters `names`, and then
        their outcome, which is the answer. With a `function`, the outcome is the geometry at which to launch
        that on the positional arguments: but never while there are `interceptors`, or `run` is wrapped.
        Nor while an `Observer` is active, unless the backend `measures`. It may pack other keywords with
        those arguments, if `run` has been given the same `KeywordNames`.
        """
        return None


class Runner(Protocol):
    """Runs one function's code as a program. `args` may end in `KeywordNames`, as a launch's do."""

    attempt: Callable[[Any, tuple[Any, ...]], tuple[Any] | None]
    """Given the function and `args`, a tuple of its result; or None, with nothing done, if it must compile.

    It must give None for arrays of another backend. The runner may replace it at any time.
    """

    def run(self, function: Any, args: tuple[Any, ...]) -> Any:
        """Compile if need be, run, and give the result. It raises what `Backend.compile` does."""

    def explain(self, function: Any, args: tuple[Any, ...]) -> str:
        """The steps that `run` would take, by source line. It must run none, and read no array."""


class Backend(ABC):
    """One device, and the means to run kernels on it.

    A subclass must set `capabilities` and implement the abstract methods. Its constructor takes the
    options of `ki.backend` as keywords, and must raise `BackendError`, with the reason and the fix,
    if it cannot work here. Every method may be called from any thread. Unless the backend declares
    `host_arrays`, each thread has a queue of its own, whose work must run in order.
    """

    name: str
    """The name of the entry point. Discovery sets it."""
    dlpack_device_types: ClassVar[tuple[int, ...]] = ()
    """The DLPack device types whose arrays `adopt` takes."""
    launch_options: ClassVar[tuple[str, ...]] = ()
    """The keywords that `launch` takes. The interface handles `wait_on`, and gives others to the kernel."""
    measures: ClassVar[bool] = False
    """Whether it reports its launches and compilations to `Observer`s. If not, its calls are timed."""
    is_recording: ClassVar[bool] = False
    """Whether it only holds the stand-ins of another's `record`. Those are always device arrays."""
    capabilities: Capabilities
    device: int = 0

    def __init__(self, device: int = 0) -> None:
        if device != 0:
            raise BackendError(f"the {self.name} backend has only device 0, not {device!r}")

    # Required

    @abstractmethod
    def allocate(self, nbytes: int, memory: MemoryKind, access: Access) -> Any:
        """Return at least `nbytes` (never 0) of memory, aligned to 16 bytes or more.

        The result is opaque, and becomes `DeviceArray.memory`; with `host_arrays` it must support the
        buffer protocol. It must be released when it is collected and no queued work uses it. Must
        raise `MemoryError` if there is no room. `access` is what kernels will do, and may be ignored.
        """

    @abstractmethod
    def copy(self, dst: "DeviceArray | HostArray", src: "DeviceArray | HostArray") -> None:
        """Copy the bytes of one non-empty C-contiguous array to another of the same size, in queue order.

        The two never overlap. A host source must not be read after this returns. A host destination
        must be complete on return, and earlier kernel errors raised, as by `synchronize`.
        """

    @abstractmethod
    def compile(self, call: Call) -> Executable:
        """Return code that can run `call`, or raise `CompileError`. Should reuse earlier work.

        Must raise `TypeError` for arguments that do not fit the parameters, or one of an unsupported type or
        on another device, and `ValueError` for a read-only array that the kernel writes or for too much local
        memory.
        """

    @abstractmethod
    def launch(self, executable: Any, call: Call, **options: Any) -> None:
        """Queue what `compile(call)` returned, keeping its arrays alive until it has run.

        Must do nothing if the geometry has no items. With `tracks_errors`, it must raise in place of queueing
        an error that the device has reported, of this thread or of a launch that wrote one of the arrays.
        """

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for this thread's work, with the GIL released. Raise its first kernel error, once."""

    # Optional

    @property
    def options(self) -> Mapping[str, Any]:
        """The constructor's options, resolved and hashable. Equal options mean the same backend."""
        return {"device": self.device}

    @property
    def description(self) -> str:
        """The device and its driver, in a line, for `versioninfo`."""
        return f"device {self.device}"

    def devices(self) -> list["Backend"]:
        """A backend for each device that this one could have been opened on, from `ki.backend`."""
        return [self]

    def choose_group(self, extents: Dim3) -> Dim3:
        """The group size of a launch that names none. Must be 1 along an axis whose extent is 1."""
        return default_group(extents, self.capabilities)

    def launcher(self, function: Any, options: Options) -> Launcher:
        """Return the fast way to `compile` and `launch`, with no launch options. Callers keep it."""

        def run(function: Any, args: tuple[Any, ...], geometry: Geometry) -> None:
            call = Call(function, args, geometry, options)
            self.launch(self.compile(call), call)

        return Launcher(run)

    def explain(self, call: Call) -> str:
        """In the user's terms, how `call` is compiled and what may slow it. It must launch nothing."""
        self.compile(call)
        return f"The {self.name} backend does not say how it compiles kernels. `inspect` shows the code."

    def runner(self, function: Any, options: Options) -> Runner:
        """For programs. Callers keep it, and it serves any closure over the function's code."""
        raise BackendError(f"the {self.name} backend does not compile programs")

    def outline(
        self,
        function: Any,
        args: tuple[Any, ...],
        options: Options,
        example_of: Callable[[Any], int | None] = int,
    ) -> Outline:
        """What a program gives for arrays that do not exist. It raises the errors that shapes show.

        A length or an int may be a framework's symbol, which gets only Python's operators. `example_of`
        gives its present value, if it has one.
        """
        raise BackendError(f"the {self.name} backend does not compile programs")

    def routine(self, function: Any, args: tuple[Any, ...], options: Options) -> Routine | None:
        """A program compiled for such arrays, or None if it needs Python. Callers then use `runner`."""
        return None

    def result_of(self, function: Any, args: tuple[Any, ...]) -> Any:
        """A value with the structure and types of `function(*args)` in a kernel, without running it.

        Its run-time numbers are zero, and the caller must not change it. Every array operation calls this,
        so it should reuse earlier work.
        """
        raise BackendError(f"the {self.name} backend does not implement result_of")

    def record(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Replay | None:
        """For `replayed`: a quicker way to call `function` on arguments like these. It must launch nothing.

        The replay takes a call's arguments and keywords, and gives a tuple of its result. For a call that
        would not do the same work it must give None, having done nothing. It must keep no argument alive,
        and its launches must reach `intercept`.
        """
        return None

    def on_host(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, which a replay calls again. There, its result can only be passed on.

        Given arrays, it is called in its turn among the launches, may read them, and its result may be
        returned. Given none, it must only turn numbers into a number, or raise.
        """
        return function(*args)

    def fill(self, dst: "DeviceArray", pattern: bytes) -> bool:
        """Repeat one element over a non-empty C-contiguous array, or return False to use a kernel."""
        return False

    def record_event(self) -> Any:
        """An event that completes when this thread's work so far has. Kernel errors stay pending."""
        self.synchronize()
        return _Completed()

    def wait_event(self, event: Any) -> None:
        """Order this thread's later work after `event`, which may come from any thread or backend.

        Every event has a `wait()` method that blocks the host until it is complete.
        """
        event.wait()

    def set_priority(self, priority: Literal["low", "normal", "high"]) -> None:  # noqa: B027
        """Hint at the priority of this thread's later work."""

    def free(self, memory: Any) -> None:  # noqa: B027
        """Release memory now, or once queued work is done with it. No array refers to it any more."""

    def distance(self, first: Any, second: Any) -> int | None:
        """The bytes from the start of one memory to that of another, or None if they share nothing.

        A backend that adopts other libraries' arrays must override this.
        """
        return 0 if first is second else None

    def host_view(self, array: "DeviceArray") -> HostArray:
        """The host's view of an array in unified or pinned memory. Must raise `ValueError` for others."""
        raise ValueError(f"the host cannot address this {self.name} array: copy it with to_numpy")

    @classmethod
    def locate(cls, foreign: Any) -> int | None:
        """The device that holds an array with no DLPack, if `adopt` takes its kind. It should open none."""
        return None

    def adopt(self, foreign: Any) -> "DeviceArray | HostArray | None":
        """Another library's array as one of this backend's, with no copy, ordered after its producer.

        Returns None for what is no such array, and must raise `TypeError` for one on another device.
        A subclass of `ndarray` is kept if it has `__kernel_write__()`, which is called before `copy` to it.
        """
        return None

    def call_on_tensors(
        self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        """Call a host function whose arguments hold PyTorch's tensors, which are on this backend.

        The function should get this backend's arrays for them, and the arrays in its result should become
        tensors that are ready on PyTorch's current stream. An argument that it returns comes back as it is.
        """
        return function(*args, **keywords)

    def export(self, array: "DeviceArray", protocol: str) -> Any:
        """The value of a DeviceArray attribute that other libraries look for, such as `__dlpack__`."""
        raise AttributeError(f"arrays of the {self.name} backend have no {protocol}")

    def __repr__(self) -> str:
        options = "".join(f", {key}={value!r}" for key, value in self.options.items())
        return f"backend({self.name!r}{options})"

    def __reduce__(self) -> tuple[Any, ...]:
        from ._plugins import reopen

        return reopen, (self.name, dict(self.options))


class _Completed:
    """The event of a backend that has none of its own."""

    def wait(self) -> None:
        """Return at once."""
