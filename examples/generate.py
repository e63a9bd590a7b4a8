"""Continues a text with a language model, one token a call. Its key-value cache stays in a stream.

pip install "tokenizers<1"
python examples/generate.py model.onnx tokenizer.json "Once upon a time"
"""

import itertools
import sys

import numpy as np

import nncc

NEW_TOKENS = 100


def continuation(model, tokens):
    """The likeliest next token, again and again. The names are those of optimum's and onnxruntime-genai's exports."""
    names = [value.name for value in model.inputs]
    pasts = [name for name in names if name.startswith("past_key_values")]
    stream = model.stream({name: name.replace("past_key_values", "present") for name in pasts})
    length = 0
    while True:
        start, length = length, length + len(tokens)
        feeds = {
            "input_ids": [tokens],
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": [np.arange(start, length)],
        }
        logits = stream.run({name: feed for name, feed in feeds.items() if name in names})["logits"]
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


def main(model_path, tokenizer_path, prompt):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_path)
    tokens, shown = tokenizer.encode(prompt).ids, ""
    for token in itertools.islice(continuation(nncc.compile(model_path), tuple(tokens)), NEW_TOKENS):
        if not tokenizer.decode([token]):  # a special token, such as the end of the text
            break
        tokens.append(token)
        text = tokenizer.decode(tokens).rstrip("\N{REPLACEMENT CHARACTER}")  # a character may span tokens
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print()


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
