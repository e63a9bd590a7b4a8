"""The native back end: vector code for a processor, generated through LLVM.

`tracing` gives every size a formula, `lowering` makes a `plan` of kernel calls, `kernels` generate their code with
`codegen`, and `assemble` makes an image of both, which `nncc.execution` runs.
"""
