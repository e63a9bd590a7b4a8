"""Writes docs/operators.md from the frontends' registries. A test holds the page current."""

import textwrap
from pathlib import Path

import onnx

from nncc.frontends import armnn, caffe, ffmpeg, tflite
from nncc.frontends.onnx import OPERATORS
from nncc.frontends.onnx.library import NEWEST_OPSET, is_defined_as_function
from nncc.frontends.onnx.operators import DOMAINS, MICROSOFT
from nncc.ir.text.parser import mnemonics

PAGE = Path(__file__).parents[1] / "docs/operators.md"


def listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names, key=str.lower)), 120) + "\n"


def page():
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain} - OPERATORS.keys()
    schemas = [onnx.defs.get_schema(name, NEWEST_OPSET) for name in names if onnx.defs.has(name, NEWEST_OPSET)]
    return "\n".join(
        [
            "# Supported layers and operators\n",
            "`python tools/operators_page.py` writes this page. [formats.md](formats.md) has each format's limits.\n",
            "## Caffe\n",
            listed([*caffe.LAYERS, "Input"]),
            "## ONNX\n",
            f"Opsets 1 to {NEWEST_OPSET} of the default domain.\n",
            listed(OPERATORS),
            "These are expanded from ONNX's own definitions:\n",
            listed(schema.name for schema in schemas if is_defined_as_function(schema)),
            "These are refused by name:\n",
            listed(schema.name for schema in schemas if not is_defined_as_function(schema)),
            f"Of ONNX Runtime's domain, `{MICROSOFT}`:\n",
            listed(DOMAINS[MICROSOFT]),
            "## TFLite\n",
            listed(kind.removeprefix("CUSTOM ") for kind in tflite.OPERATORS),
            "## FFmpeg\n",
            listed(kind.name.lower() for kind in ffmpeg.Kind),
            "## Arm NN\n",
            listed([*armnn.LAYERS, "Input"]),
            "## The IR\n",
            listed(mnemonics()),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
