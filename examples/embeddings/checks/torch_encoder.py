"""The same encoder in eager PyTorch, in single precision with no TF32, as the server has it."""

from __future__ import annotations

import torch
from torch.nn import functional

from random_model import Sizes


class Encoder:
    def __init__(self, sizes: Sizes, tensors: dict[str, bytearray]) -> None:
        torch.set_float32_matmul_precision("highest")
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.name = f"PyTorch {torch.__version__} on {self.device}"
        self._sizes = sizes
        self._weights = {
            name: torch.frombuffer(tensors[name], dtype=torch.float32).view(shape).to(self.device)
            for name, shape in sizes.shapes().items()
        }

    def _affine(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def _linear(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, *self._affine(name))

    def _norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], *self._affine(name), 1e-12)

    def tokens(self, batch: list[list[int]]) -> torch.Tensor:
        """The sentences must be equally long, so that no mask is needed."""
        return torch.tensor(batch)

    def embed(self, tokens: torch.Tensor) -> torch.Tensor:
        """Takes tokens on the host, and gives embeddings on the host."""
        with torch.inference_mode():
            words, positions, types = (
                self._weights[f"embeddings.{of}_embeddings.weight"]
                for of in ("word", "position", "token_type")
            )
            x = words[tokens.to(self.device)] + positions[: tokens.shape[1]] + types[0]
            x = self._norm("embeddings.LayerNorm", x)
            for index in range(self._sizes.layers):
                layer = f"encoder.layer.{index}"
                query, key, value = (
                    self._linear(f"{layer}.attention.self.{of}", x)
                    .unflatten(-1, (self._sizes.heads, -1))
                    .transpose(1, 2)
                    for of in ("query", "key", "value")
                )
                y = functional.scaled_dot_product_attention(query, key, value)
                y = self._linear(f"{layer}.attention.output.dense", y.transpose(1, 2).flatten(2))
                x = self._norm(f"{layer}.attention.output.LayerNorm", x + y)
                y = functional.gelu(self._linear(f"{layer}.intermediate.dense", x))
                y = self._linear(f"{layer}.output.dense", y)
                x = self._norm(f"{layer}.output.LayerNorm", x + y)
            return functional.normalize(x.mean(1)).cpu()
