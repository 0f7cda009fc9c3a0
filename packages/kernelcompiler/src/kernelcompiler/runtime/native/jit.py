"""From LLVM text to object code for this processor, and from object code to addresses."""

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from kernelcompiler.runtime import cache
from kernelcompiler.runtime.lock import compile_lock
from kernelcompiler.writers.chunks import WHOLE_PIPELINE
from kernelcompiler.writers.llvm import pipeline

MAX_OPTIMISED_BRANCHES = 1500
"""Above level 0, LLVM's time is quadratic in the number of blocks. Here that part is as large as the rest."""

_library_numbers = itertools.count()

# JITLink puts a library's sections side by side, as the small code model needs. llvmlite has none for
# Windows, whose linker may put them anywhere.
_HAS_JIT_LINK = sys.platform != "win32"
_CODE_MODEL = (
    {"reloc": "pic", "codemodel": "small"} if _HAS_JIT_LINK else {"reloc": "static", "codemodel": "large"}
)

# The processor's name can be wrong in a virtual machine, so the features choose what to tune for.
_X86_LEVELS = {"avx512vl": "x86-64-v4", "avx2": "x86-64-v3", "sse4.2": "x86-64-v2", "sse2": "x86-64"}


@functools.cache
def triple() -> str:
    return llvm.get_process_triple()


@functools.cache
def _feature_map() -> dict[str, bool]:
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot ask on every system.
        return {}


@functools.cache
def features() -> frozenset[str]:
    """LLVM's names for what this processor has, such as "avx2" or "neon"."""
    baseline = ["neon"] if triple().startswith(("aarch64", "arm64")) else []
    return frozenset([*baseline, *(name for name, present in _feature_map().items() if present)])


@functools.cache
def _machine(level: int) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu = next((name for feature, name in _X86_LEVELS.items() if feature in features()), "")
    flags = ",".join("-+"[present] + name for name, present in sorted(_feature_map().items()))
    target = llvm.Target.from_triple(triple())
    return target.create_target_machine(cpu, flags, opt=level, **_CODE_MODEL)


@functools.cache
def _linker() -> Any:
    _machine(2)
    return llvm.create_lljit_compiler(use_jit_link=_HAS_JIT_LINK, suppress_errors=True)


def _emit(text: str, level: int, output: Callable[[Any, Any], Any]) -> Any:
    if text.count(" br i1 ") > MAX_OPTIMISED_BRANCHES:
        level = 0
    with compile_lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine(level)
        module.triple, module.data_layout = triple(), str(machine.target_data)
        module.verify()
        if level and WHOLE_PIPELINE in text:
            pipeline.optimise(module, machine, vectorise=True)
        elif level:
            # The writers emit what they mean. The whole pipeline takes as long as all the rest, for no gain.
            pipeline.tidy(module, machine)
        return output(machine, module)


def optimised_text(text: str) -> str:
    return _emit(text, 2, lambda machine, module: str(module))


def assembly(text: str) -> str:
    return _emit(text, 2, lambda machine, module: machine.emit_assembly(module))


def commented_assembly(text: str) -> str:
    """It marks loops and spills."""

    def output(machine: Any, module: Any) -> str:
        machine.set_asm_verbosity(True)
        try:
            return machine.emit_assembly(module)
        finally:
            machine.set_asm_verbosity(False)

    return _emit(text, 2, output)


def host() -> tuple[object, ...]:
    """What machine code depends on, beyond its text."""
    return triple(), " ".join(sorted(features())), llvmlite.__version__, llvm.llvm_version_info


def object_code(
    key: Iterable[object], write: Callable[[], str], level: int = 2, packages: Iterable[str] = ()
) -> bytes:
    """Compile what `write` returns, unless the disk cache has it. `key` is all that the text depends on.

    `level` is 2 for the fastest code, 0 for the quickest compilation, or 1 in between. `packages` are as
    in `cache.fetch`.
    """
    return cache.fetch(
        [host(), level, *key],
        lambda: _emit(write(), level, lambda machine, module: machine.emit_object(module)),
        packages=packages,
    )


class Library:
    """Loaded object code, which is unloaded when this is collected."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        names = list(exports)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in names:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        with compile_lock:
            self._linker = _linker()
            self._tracker = builder.link(self._linker, f"library{next(_library_numbers)}")
        self.addresses: dict[str, int] = {name: self._tracker[name] for name in names}
