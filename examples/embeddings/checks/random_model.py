"""Writes a model with random weights, with the standard library alone."""

from __future__ import annotations

import json
import math
import random
from dataclasses import dataclass
from pathlib import Path

SPECIAL = ["[UNK]", "[CLS]", "[SEP]"]


@dataclass(frozen=True)
class Sizes:
    """The defaults are those of all-MiniLM-L6-v2."""

    words: int = 30522
    hidden: int = 384
    inner: int = 1536
    heads: int = 12
    layers: int = 6
    positions: int = 512

    def shapes(self) -> dict[str, list[int]]:
        hidden, inner = self.hidden, self.inner
        rows = {"word": self.words, "position": self.positions, "token_type": 2}
        shapes = {f"embeddings.{of}_embeddings.weight": [rows[of], hidden] for of in rows}
        affine = {"embeddings.LayerNorm": [hidden]}
        for layer in range(self.layers):
            for part, shape in {
                "attention.self.query": [hidden, hidden],
                "attention.self.key": [hidden, hidden],
                "attention.self.value": [hidden, hidden],
                "attention.output.dense": [hidden, hidden],
                "attention.output.LayerNorm": [hidden],
                "intermediate.dense": [inner, hidden],
                "output.dense": [hidden, inner],
                "output.LayerNorm": [hidden],
            }.items():
                affine[f"encoder.layer.{layer}.{part}"] = shape
        for name, shape in affine.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
        return shapes


def text_of(tokens: list[int]) -> str:
    """Returns the text that has these tokens, whose first and last are special."""
    return " ".join(f"w{token}" for token in tokens[1:-1])


def write(folder: Path, sizes: Sizes) -> dict[str, bytearray]:
    """Returns the bytes of each tensor too."""
    rng, tensors, header, offset = random.Random(0), {}, {}, 0
    for name, shape in sizes.shapes().items():
        data = bytearray(rng.randbytes(4 * math.prod(shape)))
        # A number's last byte has its sign and most of its exponent. A gain is from 0.5 to 2, and
        # any other number is from 1/32 to 1/8 either side of 0.
        tops = b"\x3f\x3f" if name.endswith("LayerNorm.weight") else b"\x3d\xbd"
        data[3::4] = data[3::4].translate(tops * 128)
        tensors[name] = data
        header[name] = {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [offset, offset + len(data)],
        }
        offset += len(data)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    parts = [len(text).to_bytes(8, "little"), text, *map(bytes, tensors.values())]
    (folder / "model.safetensors").write_bytes(b"".join(parts))

    config = {
        "model_type": "bert",
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
        "vocab_size": sizes.words,
        "max_position_embeddings": sizes.positions,
        "type_vocab_size": 2,
        "hidden_size": sizes.hidden,
        "intermediate_size": sizes.inner,
        "num_attention_heads": sizes.heads,
        "num_hidden_layers": sizes.layers,
    }
    words = SPECIAL + [f"w{token}" for token in range(len(SPECIAL), sizes.words)]
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: token for token, word in enumerate(words)},
        },
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return tensors
