from dataclasses import replace

import pytest

from nncc.native import compiler, target


@pytest.fixture(params=[(4, 32), (8, 16), (16, 32)], ids=["128-bit", "256-bit", "512-bit"])
def every_width(request, monkeypatch):
    """LLVM splits vectors that are wider than the processor's, so each width's generators run anywhere."""
    lanes, registers = request.param
    monkeypatch.setattr(compiler, "host", lambda: replace(target.host(), lanes=lanes, registers=registers))


@pytest.fixture(params=[128, 256, 512])
def width(request, monkeypatch):
    """Up to the processor's own, for kernels that use its particular instructions."""
    monkeypatch.setenv("NNCC_VECTOR_BITS", str(request.param))
