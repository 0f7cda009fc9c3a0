"""The code that is written for named processors. None of it runs, so the host's processor plays no part."""

import functools
import os
import re
from typing import NamedTuple
from unittest import mock

import llvmlite.binding as llvm
import pytest
from simd_kernels import CASES

from kernelcompiler import offline


class Processor(NamedTuple):
    triple: str
    cpu: str
    features: list[str]
    register: str
    """A pattern for its widest registers, in assembly."""
    gathering: tuple[str, ...]
    """The cases that gather although their addresses are linear."""


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
PROCESSORS = {
    "avx512": Processor(_X86, "x86-64-v4", ["avx512f", "avx512bw", "avx512dq", "avx512vl"], r"%zmm\d", ()),
    # AVX2 cannot mask a load of bytes, so it gathers the words that hold them.
    "avx2": Processor(_X86, "x86-64-v3", ["avx2"], r"%ymm\d", ("pixels", "stores_in_both_arms")),
    "sse2": Processor(_X86, "x86-64", ["sse2"], r"%xmm\d", ()),
    "neon": Processor(_ARM, "generic", ["neon"], r"\bv\d+\.(16b|8h|4s|2d)\b", ()),
}


@functools.cache
def written(processor, name):
    case, backend = CASES[name], offline.llvm([*PROCESSORS[processor].features, "serialize"], threads=4)
    with mock.patch.dict(os.environ, KA_DISABLE="scalar-mapping"):
        return case.kernel(backend, case.group).inspect(*case.args, ndrange=case.ndrange, stage="llvm")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("processor", PROCESSORS)
def test_kernels_get_vector_instructions(processor, name):
    text = written(processor, name)
    assert re.search(r"= (f?add|f?mul|f?sub|load) <\d+ x", text)
    if CASES[name].is_direct and name not in PROCESSORS[processor].gathering:
        assert "llvm.masked.gather" not in text and "llvm.masked.scatter" not in text


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("processor", ["avx512", "neon"])
def test_code_that_the_host_may_not_run_compiles_to_vector_registers(processor, name):
    triple, cpu, _, register, _ = PROCESSORS[processor]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, opt=1)
    with llvm.parse_assembly(written(processor, name)) as module:
        module.triple = triple
        assert re.search(register, machine.emit_assembly(module))
