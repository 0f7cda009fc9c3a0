"""Running LLVM's passes. Importing this loads LLVM."""

from typing import Any

import llvmlite.binding as llvm


def optimise(module: Any, machine: Any, vectorise: bool = False) -> None:
    """The standard pipeline. The writers mostly make their own vectors."""
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = vectorise
    builder = llvm.create_pass_builder(machine, options)
    run_passes(builder.getModulePassManager(), module, builder)


def tidy(module: Any, machine: Any) -> None:
    """Only what turns a writer's slots and empty blocks into plain code."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_aggressive_dce_pass()
    passes.add_simplify_cfg_pass()
    run_passes(passes, module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))


def run_passes(passes: Any, module: Any, builder: Any) -> None:
    """Run a pass manager once, and free it, which llvmlite's own `close` does not."""
    passes.run(module, builder)
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
