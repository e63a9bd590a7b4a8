"""Runs a graph: checks the inputs, and finds or makes the plan that serves them."""

from nncc.runtime.model import Model

__all__ = ["Model"]
