"""Running LLVM's passes. Importing this loads LLVM."""

from typing import Any

import llvmlite.binding as llvm


def optimise(module: Any, machine: Any, vectorise: bool = False) -> None:
    """The standard pipeline. The writers mostly make their own vectors."""
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = vectorise
    builder = llvm.create_pass_builder(machine, options)
    run_passes(builder.getModulePassManager(), module, builder)


def run_passes(passes: Any, module: Any, builder: Any) -> None:
    """Run a pass manager once, and free it, which llvmlite's own `close` does not."""
    passes.run(module, builder)
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
