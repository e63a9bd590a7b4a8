"""LLVM IR to object code, and object code into this process."""

import ctypes
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import llvmlite.binding as llvm

from nncc.native.target import Target

_libraries = itertools.count()


def compile_object(text: str, target: Target) -> bytes:
    """Position-independent code. Kernels are written as they should run, so little is left to optimise."""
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


def link(objects: Mapping[str, bytes]) -> dict[str, int]:
    """The address of the function that each object is named for. Code is never freed: a worker may be running it."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    for name, code in objects.items():
        builder.add_object_img(code).export_symbol(name)
    library = _immortal(builder.link(_engine(), f"nncc{next(_libraries)}"))
    return {name: library[name] for name in objects}


@functools.cache
def _machine(target: Target) -> Any:
    _initialize()
    backend = llvm.Target.from_triple(target.triple)
    return backend.create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")


@functools.cache
def _engine() -> Any:
    _initialize()
    return _immortal(llvm.create_lljit_compiler())


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _immortal(owner: Any) -> Any:
    """Unlike a global, this reference outlasts Python's shutdown, during which daemon threads still run."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    return owner
