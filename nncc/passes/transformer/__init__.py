"""Rewrites that recognise a transformer's layers where an exporter has spelt them out."""

from nncc.passes.transformer import attention, gelu, norms, rotary

REWRITES = (attention.raise_attention, gelu.raise_gelu, norms.raise_norm, norms.absorb_affine, rotary.raise_rotary)
