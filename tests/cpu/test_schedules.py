"""What the passes for CPUs hand to the writer is plain data, and any of the optional ones may be left out."""

import pickle
import random

import pytest
from simd_kernels import CASES
from test_simd import Variant, results, variant

from kernelcompiler import ir, offline
from kernelcompiler.passes import simd
from kernelcompiler.passes.simd.lowering import PASSES
from kernelcompiler.signature import Facts
from kernelcompiler.writers.simd import write

AVX512 = ["avx512f", "avx512bw", "avx512dq", "avx512vl"]
OPTIONAL = [each.name for each in PASSES if each.optional and each.name != "vectorise"]


def scheduled(name, monkeypatch):
    made, lower, case = [], simd.lower, CASES[name]
    monkeypatch.setattr(simd, "lower", lambda *args: made.append(lower(*args)) or made[0])
    case.kernel(offline.llvm(AVX512), case.group).inspect(*case.args, ndrange=case.ndrange, stage="ir")
    return made[0]


@pytest.mark.parametrize("name", CASES)
def test_the_writer_needs_only_text_and_data_and_rewrites_nothing(name, monkeypatch):
    kernel, schedule, _ = original = scheduled(name, monkeypatch)
    stored = simd.Scheduled(ir.parse(ir.to_text(kernel)), pickle.loads(pickle.dumps(schedule)))
    monkeypatch.delattr(ir.Rewriter, "block")
    assert write(stored) == write(original)


@pytest.mark.parametrize("name", CASES)
def test_results_are_the_same_without_half_of_the_optional_passes(name, monkeypatch):
    expected = [array.tobytes() for array in results(variant("none"), CASES[name])]
    monkeypatch.setenv("KA_DISABLE", ",".join(random.Random(name).sample(OPTIONAL, len(OPTIONAL) // 2)))
    assert [array.tobytes() for array in results(Variant(variant("avx2").feature), CASES[name])] == expected


def test_a_dump_shows_what_has_been_decided(monkeypatch, capsys):
    monkeypatch.setenv("KA_DUMP", "vectorise")
    scheduled("branches", monkeypatch)
    dump = capsys.readouterr().err
    assert "# layouts = [VectorLayout(lanes=16" in dump and "region" in dump and "prefetches" not in dump


class Scribble(ir.Node):
    __slots__ = ()
    effects = ir.Effects(reports=True)

    def check(self, rules):
        rules.operands()


def test_the_writer_refuses_a_node_that_it_does_not_know():
    kernel = ir.Kernel("k", [Scribble()], (ir.const(ir.I32, 64),))
    with pytest.raises(ir.InternalError, match="the writer for CPUs cannot handle Scribble"):
        write(simd.lower(kernel, Facts(), simd.Machine.with_features(AVX512)))
