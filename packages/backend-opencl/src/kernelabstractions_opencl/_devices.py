"""Finding a device, and what it can do."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, TypeVar

import pyopencl as cl

import kernelinterface as ki
from kernelcompiler.runtime import khronos

_T = TypeVar("_T")

_CPU_DRIVERS = (
    "pip install intel-opencl-rt intel-cmplr-lib-rt (x86-64 Linux); "
    "apt install pocl-opencl-icd; conda install -c conda-forge pocl-cpu"
)
_NO_DRIVER = (
    "no OpenCL driver with a device was found. Install your GPU's driver or, to run on the CPU, one of: "
    + _CPU_DRIVERS
)
_INTEL, _NVIDIA = 0x8086, 0x10DE
_SUB_GROUP_SIZE = 16  # Intel's CPU runtime and all its GPUs have this width.
_SUB_GROUP_EXTENSIONS = {
    "cl_intel_required_subgroup_size",
    "cl_khr_subgroup_ballot",
    "cl_khr_subgroup_shuffle",
}
_ATOMIC_EXTENSIONS = {"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"}
# Bits of a device's atomic capabilities, which a pyopencl that is built for OpenCL 1.2 does not name.
_SEQ_CST, _DEVICE_SCOPE = 1 << 2, 1 << 5


@functools.cache
def platforms() -> dict[cl.Platform, list[cl.Device]]:
    """The platforms in the loader's order, each with its devices, GPUs first."""
    found: dict[cl.Platform, list[cl.Device]] = {}
    with khronos.installed_runtime(), contextlib.suppress(cl.Error):  # "None" is an error to a loader.
        for platform in cl.get_platforms():
            found[platform] = []
            with contextlib.suppress(cl.Error):
                found[platform] = _gpus_first(platform.get_devices())
    return found


def all_devices() -> list[cl.Device]:
    """GPUs first."""
    return _gpus_first([device for devices in platforms().values() for device in devices])


def choose(platform: int | str | None, device: int | str) -> cl.Device:
    """A device of a platform, or of all. Among all, the one that PYOPENCL_CTX names comes first."""
    candidates = all_devices()
    if not candidates:
        raise ki.BackendError(_NO_DRIVER)
    if platform is not None:
        candidates = platforms()[_platform(platform)]
    elif setting := os.environ.get("PYOPENCL_CTX"):
        candidates = list(dict.fromkeys([_from_setting(setting), *candidates]))
    return _pick("device", device, candidates)


def identify(device: cl.Device) -> dict[str, Any]:
    """The arguments with which `choose` finds a device, whatever the environment says."""
    name = device.platform.name
    return {
        "platform": name if _platform(name) == device.platform else list(platforms()).index(device.platform),
        "device": platforms()[device.platform].index(device),
    }


def _platform(wanted: int | str) -> cl.Platform:
    """Of several with one name, as PoCL's builds have, the first that works."""
    listed = platforms()
    found = _pick("platform", wanted, list(listed))
    if not (isinstance(wanted, str) and any(map(_cannot_compile, listed[found]))):
        return found
    namesakes = (each for each in listed if each.name == found.name)
    return next((each for each in namesakes if not any(map(_cannot_compile, listed[each]))), found)


def _from_setting(setting: str) -> cl.Device:
    """As pyopencl reads it: "platform:device,device", with numbers in the driver's own order."""
    platform, _, devices = setting.partition(":")
    try:
        chosen = _platform(_number_or_name(platform))
        listed = chosen.get_devices() if platforms()[chosen] else []
        return _pick("device", _number_or_name(devices.split(",")[0]), listed)
    except ki.BackendError as error:
        raise ki.BackendError(f"PYOPENCL_CTX is {setting!r}, but {error}") from None


def _number_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _pick(kind: str, wanted: object, choices: Sequence[_T]) -> _T:
    """By position, as itself, or the first with that text in its name, else in its vendor or version."""
    described: Sequence[Any] = choices
    if isinstance(wanted, str):
        for attribute in ("name", "vendor", "version"):
            for choice in described:
                if wanted.lower() in getattr(choice, attribute).lower():
                    return choice
    elif khronos.is_position(wanted, choices):
        return choices[wanted]
    elif isinstance(wanted, cl.Platform | cl.Device) and wanted in described:
        return choices[described.index(wanted)]
    listed = "; ".join(f"{position}: {choice.name}" for position, choice in enumerate(described))
    raise ki.BackendError(f"there is no OpenCL {kind} {wanted!r}. The choices are {listed or 'none'}")


def _gpus_first(devices: Sequence[cl.Device]) -> list[cl.Device]:
    return sorted(devices, key=lambda device: (_cannot_compile(device), not device.type & cl.device_type.GPU))


def _cannot_compile(device: cl.Device) -> bool:
    """PoCL's LLVM calls a processor that it does not know "generic", which its Clang refuses on x86-64."""
    return is_pocl(device) and bool(re.search(r"x86_64\S*-generic$", device.version))


def spirv_version(device: cl.Device) -> tuple[int, int] | None:
    """The newest that both we and the driver know, if it takes our 64-bit addresses and device-wide atomics.

    The atomics that we write in OpenCL C are those of 1.2, which every device has.
    """
    if _version(device) < (2, 1) or device.address_bits != 64 or not _atomics(device) & _DEVICE_SCOPE:
        return None
    offered = [(int(a), int(b)) for a, b in re.findall(r"SPIR-V_(\d+)\.(\d+)", str(device.il_version))]
    return max((version for version in offered if version <= khronos.NEWEST_SPIRV), default=None)


def has_priorities(device: cl.Device) -> bool:
    return "cl_khr_priority_hints" in device.extensions.split() and _version(device) >= (2, 0)


def is_pocl(device: cl.Device) -> bool:
    return device.platform.name == "Portable Computing Language"


def is_nvidia(device: cl.Device) -> bool:
    """Whether the driver is NVIDIA's own."""
    return device.vendor_id == _NVIDIA and "NVIDIA" in device.platform.name


def newer_c(device: cl.Device) -> str | None:
    """A value for -cl-std that has sub-groups and fences with a scope, if the device has one."""
    if _version(device) >= (3, 0):
        return "CL3.0"
    return "CL2.0" if min(_version(device), _numbers(device.opencl_c_version)) >= (2, 0) else None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _version(device: cl.Device) -> tuple[int, ...]:
    """As far as pyopencl reaches. On macOS it is built for 1.2, and lacks the names of all that is newer."""
    return min(_numbers(device.version), cl.get_cl_header_version())


def _atomics(device: cl.Device) -> int:
    """The orders and scopes that both its atomics and its fences have. OpenCL 2 had to have all."""
    if _version(device) >= (3, 0):
        return device.atomic_memory_capabilities & device.atomic_fence_capabilities
    return _SEQ_CST | _DEVICE_SCOPE if newer_c(device) else 0


def describe(device: cl.Device, spirv: tuple[int, int] | None) -> khronos.Hardware:
    if _version(device) < (1, 2):
        raise ki.BackendError(f"{device.name} has {device.version}, and 1.2 is needed. Upgrade its driver")
    if _cannot_compile(device):
        raise ki.BackendError(
            f"this build of PoCL {device.driver_version} is too old to compile for this processor. "
            f"Use one of: {_CPU_DRIVERS}"
        )
    extensions = set(device.extensions.split())
    exact = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT | cl.device_fp_config.DENORM
    fixed_width = device.vendor_id == _INTEL and not is_pocl(device) and _SUB_GROUP_EXTENSIONS <= extensions
    fixed_width &= newer_c(device) is not None
    cpu = bool(device.type & cl.device_type.CPU)
    pocl_cpu = cpu and is_pocl(device)
    return khronos.Hardware(
        cpu=cpu,
        float64="cl_khr_fp64" in extensions,
        atomics64=_ATOMIC_EXTENSIONS <= extensions,
        exact_float32=device.single_fp_config & exact == exact,
        shared_memory=_version(device) >= (2, 0)
        and bool(device.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_BUFFER),
        sub_group_size=_SUB_GROUP_SIZE if fixed_width and (spirv is None or spirv >= (1, 3)) else None,
        max_group_size=device.max_work_group_size,
        max_group_shape=tuple(device.max_work_item_sizes),
        max_local_memory=device.local_mem_size,
        max_argument_bytes=device.max_parameter_size,
        compute_units=device.max_compute_units,
        vectorises_loops=not is_pocl(device),
        vector_bytes=4 * device.native_vector_width_float,
        # Its own loops over a group's items can repeat a load past a barrier, and lose an item's id.
        runs_barriers=not pocl_cpu,
        group_stack=_thread_stack() // 2 if pocl_cpu else sys.maxsize,
        device_fences=is_nvidia(device) or bool(_atomics(device) & _DEVICE_SCOPE),
        order="seq_cst" if _atomics(device) & _SEQ_CST else "acq_rel",
        ptx_atomics=is_nvidia(device) and not spirv and device.compute_capability_major_nv >= 6,
    )


def _thread_stack() -> int:
    """The default for a new thread. PoCL keeps a group's private arrays there, and overflows it unchecked."""
    if sys.platform != "linux":
        return 512 << 10
    import resource

    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
    return 2 << 20 if limit == resource.RLIM_INFINITY else limit
