"""What each composite op means, in simpler ops. The interpreter, the back end and the exporters share these."""

# Importing a family registers its expansions.
from nncc.ir.expansions import narrow, normalization, quantized, recurrent, transformer  # noqa: F401
from nncc.ir.expansions.registry import expansion, is_composite

__all__ = ["expansion", "is_composite"]
