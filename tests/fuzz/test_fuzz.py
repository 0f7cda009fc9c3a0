"""A quick seeded run of the fuzzer, and the cases that it has found. campaign.py makes long runs."""

import random
from pathlib import Path

import fuzz_compare
import fuzz_layouts
import fuzz_updates
import fuzz_walks
import fuzz_warps
import pytest
from fuzz_compare import compare
from fuzz_programs import generate
from fuzz_shrink import shrink
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import kernelabstractions as ka
from kernelabstractions_debug import with_passes
from kernelcompiler import ir

CASES = sorted(Path(__file__).with_name("cases").glob("*.case"))
programs = st.randoms(use_true_random=True).map(generate)


def quick(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def opencl_paths():
    """Those that work here."""
    paths = []
    for name in ("opencl:program=c", "opencl:program=spirv"):
        try:
            fuzz_compare.open_backend(name)
        except ka.BackendError:
            continue
        paths.append(name)
    return paths


def check(text, backends):
    note(text)
    assert compare(text, backends) is None


@quick(50)
@given(programs)
def test_debug_and_cpu_agree_with_python(text):
    check(text, ["debug", "cpu@vector", "cpu@scalar"])


@quick(12)
@given(st.randoms(use_true_random=True).map(fuzz_walks.generate))
def test_uneven_walks_agree_with_python_in_every_form(text):
    note(text)
    assert (
        fuzz_walks.compare(
            text,
            [f"cpu@{form}" for form in ("vector", "scalar", "refills", "flattens", "waterfall", "rival")],
        )
        is None
    )


@quick(8)
@given(st.randoms(use_true_random=True))
def test_long_launches_agree_with_python(stream):
    check(generate(stream, large=True), ["cpu"])


@quick(20)
@given(st.randoms(use_true_random=True).map(fuzz_layouts.generate))
def test_ways_through_large_arrays_agree_with_numpy(text):
    note(text)
    assert fuzz_layouts.compare(text, ["cpu@vector", "cpu@scalar"]) is None


@quick(25)
@given(st.randoms(use_true_random=True).map(fuzz_updates.generate))
def test_scatters_agree_with_python(text):
    note(text)
    assert fuzz_updates.compare(text, ["passes", "cpu"]) is None


@quick(3)
@given(programs)
def test_opencl_agrees_with_python(text):
    check(text, opencl_paths() or pytest.skip("no OpenCL driver"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_found_case(path):
    """A case's name starts with the backend that it is for."""
    backend = path.stem.partition("-")[0]
    backends = opencl_paths() if backend == "opencl" else [backend]
    assert compare(path.read_text(), backends or pytest.skip("no OpenCL driver")) is None


class Truncating(ir.Rewriter):
    def node(self, node):
        if isinstance(node, ir.Op) and node.op == "mod":
            return self.builder.op("rem", *self.values(node.args))
        return self.copy(node)


class NoBarriers(ir.Rewriter):
    def node(self, node):
        return None if isinstance(node, ir.Barrier) else self.copy(node)


class NoChecks(ir.Rewriter):
    def node(self, node):
        return None if isinstance(node, ir.Check) else self.copy(node)


@pytest.mark.parametrize(
    ("fault", "clue"), [(Truncating, "% -"), (NoBarriers, "[lid] ="), (NoChecks, "assert")]
)
def test_a_faulty_compiler_is_caught_and_the_case_shrunk(fault, clue, monkeypatch):
    backend = with_passes(lambda kernel, example: fault().kernel(kernel))
    monkeypatch.setattr(fuzz_compare, "open_backend", lambda name: backend)
    texts = (generate(random.Random(seed)) for seed in range(1000))
    text = next(text for text in texts if clue in text and (finding := compare(text, ["faulty"])))
    assert "Compile" not in finding.kind and "Internal" not in finding.kind
    assert len(shrink(text, fuzz_compare.FailsAlike(finding, ["faulty"]), 10)) < len(text)


@quick(12)
@given(st.randoms(use_true_random=True).map(fuzz_warps.generate))
def test_what_a_warp_shares_out_agrees_with_the_interpreter(text):
    note(text)
    assert fuzz_warps.compare(text, ["debug", "simulated"]) is None
