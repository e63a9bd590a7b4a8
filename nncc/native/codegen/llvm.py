"""LLVM IR to object code."""

import functools
from typing import Any

import llvmlite.binding as llvm

from nncc.native.target import Target


def compile_object(text: str, target: Target) -> bytes:
    """Kernels are written as they should run, so little is left to optimise."""
    machine = _machine(target)
    header = f'target triple = "{target.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    module = llvm.parse_assembly(header + text)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # moves each Variable from the stack into a register
    passes.add_simplify_cfg_pass()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    passes.run(module, llvm.create_pass_builder(machine, tuning))
    code: bytes = machine.emit_object(module)
    return code


@functools.cache
def _machine(target: Target) -> Any:
    if llvm.get_process_triple().partition("-")[0] == target.triple.partition("-")[0]:
        # The other targets would cost 8 MiB.
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    backend = llvm.Target.from_triple(target.triple)
    # Left to itself, LLVM splits vpdpwssd in two for Intel's cores, which halves a tile's speed.
    features = f"{target.features},+fast-dpwssd" if target.is_x86 else target.features
    relocation = "pic" if target.address_bits == 64 else "static"
    return backend.create_target_machine(target.cpu, features, opt=2, reloc=relocation, codemodel="small")
