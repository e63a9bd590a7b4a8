"""Brings the V0 and V1 layers of old prototxts into today's form."""

from typing import Any

from nncc.errors import ModelError, quoted
from nncc.frontends.caffe.layers import LAYERS
from nncc.frontends.caffe.message import Message
from nncc.frontends.caffe.schema import MESSAGES

_SPELLINGS = {name.upper(): name for name in LAYERS} | {
    "CONV": "Convolution",
    "LSTM": "LSTM",
    "POOL": "Pooling",
    "SOFTMAXLOSS": "SoftmaxWithLoss",
    "IMAGES": "ImageData",
    "HDF5DATA": "HDF5Data",
    "HDF5OUTPUT": "HDF5Output",
}

_LEARNED = ("num_output", "biasterm", "weight_filler", "bias_filler")
_WINDOW = ("pad", "kernelsize", "stride")

# For each V0 type: its parameter block, and the fields that move there.
_V0_FIELDS = {
    "Convolution": ("convolution_param", (*_LEARNED, *_WINDOW, "group")),
    "Im2col": ("convolution_param", _WINDOW),
    "Pooling": ("pooling_param", (*_WINDOW, "pool")),
    "InnerProduct": ("inner_product_param", _LEARNED),
    "LRN": ("lrn_param", ("local_size", "alpha", "beta", "k")),
    "Concat": ("concat_param", ("concat_dim",)),
}
_VOLUME_BLOCKS = {
    "Convolution3D": ("convolution3d_param", "convolution_param"),
    "Pooling3D": ("pooling3d_param", "pooling_param"),
}
"""The first C3D keeps its settings in the blocks of the plain layers."""
_RENAMED = {"biasterm": "bias_term", "kernelsize": "kernel_size"}


def current_layers(net: Message) -> list[Message]:
    if net.layer and net.layers:
        raise ModelError('it mixes "layer" and the older "layers"; use one of them throughout')
    if net.layer:
        return list(net.layer)
    layers = _without_padding(net.layers)
    # A V0 layer lies inside a V1 layer, which holds its bottoms and tops.
    return [_from_v0(old) if old.has("layer") else _from_v1(old) for old in layers]


def _type_named(old: str) -> str:
    words = old.upper().split("_")
    camel_case = "".join(word.capitalize() for word in words)
    return _SPELLINGS.get("".join(words), camel_case)


def _from_v1(old: Message) -> Message:
    modes = old.blob_share_mode + ["STRICT"] * len(old.param)
    shared = []
    for name, mode in zip(old.param, modes, strict=False):
        shared.append(Message("Param", name=name, share_mode=mode))
    changes: dict[str, Any] = {"type": _type_named(old.type), "param": shared}
    if changes["type"] in _VOLUME_BLOCKS:
        block, plain_block = _VOLUME_BLOCKS[changes["type"]]
        if old.has(plain_block):
            changes[block] = _for_volumes(block, old.given[plain_block])
    return old.changed("Layer", **changes)


def _for_volumes(block: str, plain: Message) -> Message:
    if foreign := plain.given.keys() - MESSAGES[block].keys():
        raise ModelError(f"a 3-D layer has no field {', '.join(sorted(foreign))}")
    single = {
        name: value[0] if isinstance(value, list) else value for name, value in plain.given.items() if value != []
    }
    return Message(block, **single)


def _from_v0(wrapper: Message) -> Message:
    old = wrapper.layer
    kind = _type_named(old.type)
    given = {"name": old.name, "type": kind, "bottom": wrapper.bottom, "top": wrapper.top, "blobs": old.blobs}
    if kind in _V0_FIELDS:
        block, fields = _V0_FIELDS[kind]
        given[block] = _moved(old, block, fields)
    layer = Message("Layer", **given)
    layer.unknown = wrapper.unknown | old.unknown
    return layer


def _moved(old: Message, block: str, fields: tuple[str, ...]) -> Message:
    settings = Message(block)
    for name in filter(old.has, fields):
        value = old.given[name]
        repeats = block == "convolution_param" and name in _WINDOW
        settings.given[_RENAMED.get(name, name)] = [value] if repeats else value
    return settings


def _without_padding(layers: list[Message]) -> list[Message]:
    """A V0 padding layer is no layer: its amount becomes the pad of those that read it."""
    paddings: dict[str, Message] = {}
    kept = []
    for wrapper in layers:
        if wrapper.layer.type == "padding" and len(wrapper.bottom) == len(wrapper.top) == 1:
            paddings[wrapper.top[0]] = wrapper
            continue
        for padding in [paddings[name] for name in wrapper.bottom if name in paddings]:
            if wrapper.layer.type not in ("conv", "pool") or len(wrapper.bottom) != 1:
                raise ModelError(f"only a conv or a pool can read the padding layer {quoted(padding.layer.name)}")
            wrapper.given["bottom"] = padding.bottom
            wrapper.layer.given["pad"] = padding.layer.pad
        for name in wrapper.top:
            paddings.pop(name, None)
        kept.append(wrapper)
    return kept
