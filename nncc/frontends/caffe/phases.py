"""Picks the layers that a net runs when it predicts."""

from nncc.errors import ModelError, printable
from nncc.frontends.caffe.layers import LAYERS
from nncc.frontends.caffe.message import Message
from nncc.ir.graph import Origin
from nncc.watching import warn

_TRAINING_NET = (
    "this is a training net. Its data layers became inputs, whose mean and scale are not applied;"
    " SoftmaxWithLoss became Softmax, and the other loss and accuracy layers were dropped"
)


def origin_of(layer: Message) -> Origin:
    return Origin(layer.name, layer.type)


def is_included(layer: Message, state: Message) -> bool:
    """Whether the layer's rules keep it in the test phase."""
    if layer.include and layer.exclude:
        raise ModelError(f"{origin_of(layer)}: it has both include and exclude rules; keep one kind")
    if layer.include:
        return any(_holds(rule, state) for rule in layer.include)
    return not any(_holds(rule, state) for rule in layer.exclude)


def _holds(rule: Message, state: Message) -> bool:
    if rule.has("phase") and rule.phase != "TEST":
        return False
    if rule.has("min_level") and state.level < rule.min_level:
        return False
    if rule.has("max_level") and state.level > rule.max_level:
        return False
    stages = set(state.stage)
    return stages.issuperset(rule.stage) and stages.isdisjoint(rule.not_stage)


def for_inference(layers: list[Message], source: str) -> list[Message]:
    """Makes a training net one that predicts: data layers become inputs, and losses go, with the labels they read."""
    if not any(map(_is_for_training, layers)):
        return layers
    kept = []
    for layer in layers:
        if layer.type == "SoftmaxWithLoss":
            kept.append(_as_softmax(layer))
        elif not _is_for_training(layer) or layer.type.endswith("Data"):
            kept.append(layer)
    labels = _unread_labels(kept)
    for layer in kept:
        layer.given["bottom"] = [bottom for bottom in layer.bottom if bottom not in labels]
        if _is_for_training(layer):
            layer.given["type"] = "Input"
            layer.given["top"] = [top for top in layer.top if top not in labels]
    warn(f"{printable(source)}: {_TRAINING_NET}")
    return kept


def _is_for_training(layer: Message) -> bool:
    kind: str = layer.type
    if kind in LAYERS:  # such as DummyData
        return False
    return kind.endswith(("Data", "Loss", "Evaluate")) or kind in ("Accuracy", "HDF5Output")


def _as_softmax(loss: Message) -> Message:
    top = loss.top[:1] or [loss.name]
    return loss.changed("Layer", type="Softmax", bottom=loss.bottom[:1], top=top)


def _unread_labels(layers: list[Message]) -> set[str]:
    """The tops of data and input layers, other than their first, that no layer computes with."""
    labels = set()
    read = set()
    for layer in layers:
        if layer.type == "Input" or _is_for_training(layer):
            labels.update(layer.top[1:])
        if layer.type != "Silence":
            read.update(layer.bottom)
    return labels - read
