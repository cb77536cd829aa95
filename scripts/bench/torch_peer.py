"""The PyTorch side of the training benchmarks: GPT-2 with a tied head, written as it would be for speed."""

import statistics
import time
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    width: int
    context: int
    batch: int
    steps: int
    vocabulary: int = 257
    bias: bool = False
    dropout: float = 0


class Layer(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, shape: Shape, gelu: str) -> None:
        super().__init__()
        width, bias = shape.width, shape.bias
        self.heads, self.rate = shape.heads, shape.dropout
        self.attention_norm = nn.LayerNorm(width, bias=bias)
        self.qkv = nn.Linear(width, 3 * width, bias=bias)
        self.out = nn.Sequential(nn.Linear(width, width, bias=bias), nn.Dropout(shape.dropout))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width, bias=bias),
            nn.Linear(width, 4 * width, bias=bias),
            nn.GELU(gelu),
            nn.Linear(4 * width, width, bias=bias),
            nn.Dropout(shape.dropout),
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.attention_norm(x)).chunk(3, dim=-1)
        q, k, v = (p.unflatten(-1, (self.heads, -1)).transpose(1, 2) for p in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=self.rate)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        result: Tensor = x + self.mlp(x)
        return result


class Peer(nn.Module):  # type: ignore[misc, unused-ignore]
    """The model and its optimiser. On a GPU it computes in bfloat16 from float32 weights."""

    def __init__(self, shape: Shape, gelu: str, device: str = "cpu") -> None:
        super().__init__()
        self.shape, self.device = shape, device
        with torch.device(device):
            self.tokens = nn.Embedding(shape.vocabulary, shape.width)
            self.positions = nn.Parameter(torch.empty(shape.context, shape.width))
            layers = [Layer(shape, gelu) for _ in range(shape.layers)]
            self.body = nn.Sequential(nn.Dropout(shape.dropout), *layers, nn.LayerNorm(shape.width, bias=shape.bias))
        matrices = [p for p in self.parameters() if p.dim() == 2]
        vectors = [p for p in self.parameters() if p.dim() == 1]
        for matrix in matrices:
            nn.init.normal_(matrix, std=0.02)
        self.optimizer = torch.optim.AdamW(
            [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}],
            lr=1e-4,
            betas=(0.9, 0.99),
            fused=True,
        )

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        logits = functional.linear(self.body(self.tokens(inputs) + self.positions), self.tokens.weight)
        loss: Tensor = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        return loss

    def step_milliseconds(self) -> float:
        inputs, targets = torch.randint(self.shape.vocabulary, (2, self.shape.batch, self.shape.context))
        on_gpu = self.device == "cuda"
        start = time.perf_counter()
        with torch.autocast(self.device, torch.bfloat16, enabled=on_gpu):
            loss = self(inputs.to(self.device), targets.to(self.device))
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        if on_gpu:
            torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - start)

    def median_milliseconds(self, steps: int) -> float:
        self.step_milliseconds()  # warms the caches and the allocator
        return statistics.median(self.step_milliseconds() for _ in range(steps))
