"""How text from a model is written in the IR: bare if it is plain, and else as a JSON string, so that it stays text."""

import json
import re

BARE_NAME = r"[A-Za-z0-9_./]+(?:[-:@][A-Za-z0-9_./]+)*"
WORD = r"[A-Za-z_][A-Za-z0-9_]*"


def spelt_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def spelt_name(name: str) -> str:
    """The name of a value or of a kind of layer."""
    return name if re.fullmatch(BARE_NAME, name) else spelt_string(name)


def spelt_word(name: str) -> str:
    """The name of a size, in which a digit or a sign could be taken for arithmetic."""
    return name if re.fullmatch(WORD, name) else spelt_string(name)
