"""What a model accepts of its free sizes, and the sizes at which a report states its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nncc.ir.dims.conditions import Open, names_in
from nncc.ir.graph import Graph
from nncc.ir.input_shapes import typical_sizes
from nncc.ir.types import Array
from nncc.passes.accepted_sizes import accepted_sizes, joint_conditions
from nncc.passes.shape_inference import Guarded, infer_under_guards
from nncc.passes.size_patterns import AcceptedSizes

_LARGEST_STATED = 4096
"""How far to look for sizes that fit together. Figures for larger ones would describe no usual run."""


@dataclass(frozen=True)
class FreeSizeSurvey:
    accepted: dict[str, AcceptedSizes]
    joint: list[Open]
    stated: dict[str, int]
    """Accepted sizes near the typical ones."""
    case: Guarded
    """The graph, with the formulas that hold at the stated sizes."""


def survey_free_sizes(graph: Graph) -> FreeSizeSurvey:
    usual = infer_under_guards(graph, {})
    accepted = accepted_sizes(graph, usual)
    joint = joint_conditions(graph, usual)
    typical = typical_sizes(graph.inputs)
    stated = {name: _nearest(accepted[name], size) for name, size in typical.items()}
    for count in range(1, len(joint) + 1):
        stated = _meeting(joint[:count], stated, accepted)
    case = usual if _is_case_of(usual, stated) else infer_under_guards(graph, stated)
    return FreeSizeSurvey(accepted, joint, stated, case)


def _nearest(accepted: AcceptedSizes, size: int) -> int:
    return size if size in accepted else _closest(accepted.around(size), size)


def _closest(candidates: Sequence[int], size: int) -> int:
    return min(candidates, key=lambda candidate: abs(candidate - size), default=size)


def _meeting(
    conditions: Sequence[Open], sizes: dict[str, int], accepted: Mapping[str, AcceptedSizes]
) -> dict[str, int]:
    """The sizes, changed as little as may be so that the last condition holds beside the others."""
    if conditions[-1].holds(sizes):
        return sizes
    names = [name for name in reversed(sizes) if name in names_in(conditions[-1])]
    # One size may follow from the others, as a mask's length does. A picture's sides must rather change together.
    wide = [name for name in names if sizes[name] > 1]
    groups = [[name] for name in wide] + [wide] + [[name] for name in names]
    for changed in filter(None, groups):
        candidates = _accepted_by_all([accepted[name] for name in changed])
        trial = sizes | dict.fromkeys(changed, candidates)
        fits = np.ones(len(candidates), bool)
        for condition in conditions:
            fits &= condition.holds(trial)
        if fits.any():
            best = _closest(candidates[fits].tolist(), sizes[changed[0]])
            return sizes | dict.fromkeys(changed, best)
    return sizes


def _accepted_by_all(axes: Sequence[AcceptedSizes]) -> Array:
    sizes = [size for size in range(1, _LARGEST_STATED) if all(size in axis for axis in axes)]
    return np.array(sizes, object)


def _is_case_of(case: Guarded, sizes: Mapping[str, int]) -> bool:
    assumed = (guard for guard in case.guards if not guard.is_required)
    decided = (guard for guard in assumed if names_in(guard.condition) <= sizes.keys())
    return all(guard.condition.holds(sizes) == guard.expected for guard in decided)
