"""Train the preset base's model and recipe in PyTorch, on the tokens of a minigpt run.

Usage: python scripts/bench/recipe.py RUN TEXT [--steps 500] [--tokens FILE.npz]

RUN is the folder of `minigpt train --config base --data TEXT`, which gives the tokenizer and the shape. TEXT is one
UTF-8 file. The held-out text and its windows are minigpt's; the first weights and the order of the batches are not.
"""

import argparse
import json
import math
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

RATE, MUON_RATE, EMBEDDING_RATE, WEIGHT_DECAY = 0.004, 0.02, 0.2, 0.05
WARMUP_STEPS, DECAY_SHARE = 20, 0.6
MOST_HELD_OUT = 1 << 20


def encode(tokenizer: Tokenizer, text: str) -> Any:
    """Encode in parts, cut before white space that follows a word, which changes no token."""
    cuts, word_end = [0], re.compile(r"(?<=\w)\s")
    while found := word_end.search(text, cuts[-1] + 50_000):
        cuts.append(found.start())
    parts = [text[a:b] for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True)]
    return np.concatenate(
        [
            np.array(encoding.ids, dtype=np.int32)
            for first in range(0, len(parts), 512)
            for encoding in tokenizer.encode_batch_fast(parts[first : first + 512], add_special_tokens=False)
        ]
    )


def prepare(run: Path, path: Path) -> dict[str, Any]:
    tokenizer = Tokenizer.from_file(str(run / "tokenizer.json"))
    tokenizer.encode_special_tokens = True  # as text
    data = path.read_bytes()
    split = len(data) - min(len(data) // 10, MOST_HELD_OUT)
    while data[split] & 0xC0 == 0x80:
        split += 1
    held_out = encode(tokenizer, data[split:].decode())
    predicted_bytes = len(data) - split - len(tokenizer.id_to_token(int(held_out[0])))
    return {"training": encode(tokenizer, data[:split].decode()), "held_out": held_out, "bytes": predicted_bytes}


class Layer(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, inner, self.head_dim = config["hidden_size"], config["intermediate_size"], config["head_dim"]
        self.attention_norm, self.mlp_norm, self.query_norm, self.key_norm = (
            nn.RMSNorm(size, config["rms_norm_eps"]) for size in (width, width, self.head_dim, self.head_dim)
        )
        self.query, self.key, self.value, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down = nn.Linear(inner, width, bias=False)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.down.weight)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def rotate(heads: Tensor) -> Tensor:
            a, b = heads.chunk(2, dim=-1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1).to(v.dtype)

        normed = self.attention_norm(x)
        q, k, v = (
            f(normed).unflatten(-1, (-1, self.head_dim)).transpose(1, 2) for f in (self.query, self.key, self.value)
        )
        q, k = rotate(self.query_norm(q.float())), rotate(self.key_norm(k.float()))
        x = x + self.out(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        result: Tensor = x + self.down(functional.silu(self.gate(normed)) * self.up(normed))
        return result


class Head(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])
        self.weight = nn.Parameter(1e-3 * torch.randn(config["vocab_size"], config["hidden_size"]))

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        logits = functional.linear(self.norm(x), self.weight)
        return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="sum")


class Qwen3(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config["vocab_size"], config["hidden_size"])
        self.layers = nn.ModuleList(Layer(config) for _ in range(config["num_hidden_layers"]))
        self.head = Head(config)
        frequencies = config["rope_theta"] ** -(torch.arange(0, config["head_dim"], 2) / config["head_dim"])
        self.angles = torch.arange(config["max_position_embeddings"])[:, None] * frequencies

    def forward(self, windows: Tensor) -> Tensor:
        """Return the total loss of each window's tokens but the first. A target of -100 is padding."""
        with torch.autocast(windows.device.type, torch.bfloat16, enabled=windows.is_cuda):
            x, cos, sin = self.tokens(windows[:, :-1].clamp(min=0)), self.angles.cos(), self.angles.sin()
            for layer in self.layers:
                x = layer(x, cos, sin)
            loss: Tensor = self.head(x, windows[:, 1:])
            return loss

    def optimizers(self) -> list[Any]:
        hidden = [p for p in self.layers.parameters() if p.ndim == 2]
        rest = [self.head.weight, *(p for p in self.parameters() if p.ndim == 1)]
        groups: list[dict[str, Any]] = [{"params": [self.tokens.weight], "lr": EMBEDDING_RATE}, {"params": rest}]
        return [
            torch.optim.Muon(hidden, lr=MUON_RATE, weight_decay=WEIGHT_DECAY),
            torch.optim.AdamW(groups, lr=RATE, betas=(0.8, 0.95), eps=1e-10, weight_decay=0.0, fused=True),
        ]


def batches(tokens: Tensor, context: int, size: int) -> Iterator[Tensor]:
    windows = tokens.unfold(0, context + 1, context)
    while True:
        order = torch.randperm(len(windows), device=tokens.device)
        yield from (windows[rows].long() for rows in order.split(size) if len(rows) == size)


def train(model: Qwen3, data: Iterator[Tensor], steps: int) -> float:
    """Return the tokens a second after the first step, which compiles."""
    optimizers, falling = model.optimizers(), round(DECAY_SHARE * steps)
    peaks = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    began = 0.0
    for step, windows in zip(range(1, steps + 1), data, strict=False):
        for group, peak in peaks:
            group["lr"] = peak * min(step / WARMUP_STEPS, 1, (steps + 1 - step) / (falling + 1))
        count = windows[:, 1:].numel()
        torch.autograd.backward(model(windows) / count)
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if step in (1, steps) and not math.isfinite(norm.item()):  # which also waits for the GPU
            raise SystemExit("the run diverged")
        began = began or time.perf_counter()
    return float((steps - 1) * count) / (time.perf_counter() - began)


def total_loss(model: Qwen3, tokens: Tensor, context: int, size: int) -> float:
    padded = functional.pad(tokens.long(), (0, -(len(tokens) - 1) % context), value=-100)
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        return float(sum(model(windows).item() for windows in padded.unfold(0, context + 1, context).split(size)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--tokens", type=Path, help="an .npz file that keeps the tokens for the next time")
    args = parser.parse_args()
    if args.tokens and args.tokens.exists():
        data = dict(np.load(args.tokens))
    else:
        data = prepare(args.run, args.text)
        if args.tokens:
            np.savez(args.tokens, **data)

    config, on_gpu = json.loads((args.run / "config.json").read_text()), torch.cuda.is_available()
    torch.set_default_device("cuda" if on_gpu else "cpu")
    torch.manual_seed(1)
    model, context = Qwen3(config), config["max_position_embeddings"]
    for part in [*model.layers, model.head] if on_gpu else []:
        part.compile()
    training, held_out = torch.tensor(data["training"]), torch.tensor(data["held_out"])
    speed = train(model, batches(training, context, args.batch_size), args.steps)
    nats = total_loss(model, held_out, context, args.batch_size)
    result = {
        "steps": args.steps,
        "val_loss": nats / (len(held_out) - 1),
        "val_bits_per_byte": nats / math.log(2) / int(data["bytes"]),
        "tokens_per_second": speed,
        "training_tokens": len(training),
        "held_out_tokens": len(held_out),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
