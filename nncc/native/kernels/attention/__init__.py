"""Attention as one step, which never holds more than a block of the scores."""

from nncc.native.kernels.attention.common import ROLES, AttentionArguments, AttentionKernel
from nncc.native.kernels.attention.rows import RowAttention
from nncc.native.kernels.attention.tiles import TileAttention

__all__ = ["ROLES", "AttentionArguments", "AttentionKernel", "RowAttention", "TileAttention"]
