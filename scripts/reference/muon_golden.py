"""Write ten steps of torch.optim.Muon and AdamW on the models that model_golden.py wrote.

Usage: python scripts/reference/muon_golden.py

training/muon_test.go has the same settings. PyTorch orthogonalises in bfloat16, so each model is
trained twice: as PyTorch has it, and with that one conversion taken out.
"""

import math
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

ROOT = Path(__file__).resolve().parents[2]
RATE, MUON_FACTOR, EMBEDDING_FACTOR = 4e-3, 5, 8
# wsd with two steps of warm-up and a fall over the last four.
SCHEDULE = [0.5, 1, 1, 1, 1, 1, 0.8, 0.6, 0.4, 0.2]


def train(folder: Path) -> dict[str, torch.Tensor]:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    named = dict(model.named_parameters())
    hidden = {name: p for name, p in named.items() if p.ndim == 2 and (".layers." in name or ".h." in name)}
    muon_groups = []
    for p in hidden.values():
        # GPT-2 stores [inputs, outputs]. Muon takes rows for outputs, which this undoes.
        rows, cols = p.shape
        fix = math.sqrt(max(1, cols / rows) / max(1, rows / cols)) if model.config.model_type == "gpt2" else 1
        muon_groups.append({"params": [p], "lr": RATE * MUON_FACTOR * fix, "weight_decay": 0.1 / fix})
    untied = None if model.config.tie_word_embeddings else model.get_input_embeddings().weight
    adam_groups = [
        {"params": [p], "lr": RATE * (EMBEDDING_FACTOR if p is untied else 1)}
        for name, p in named.items()
        if name not in hidden
    ]
    optimizers = [
        torch.optim.Muon(muon_groups),
        torch.optim.AdamW(adam_groups, betas=(0.8, 0.95), eps=1e-5, weight_decay=0.0),
    ]
    peaks = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    losses = []
    for share, batch in zip(SCHEDULE, load_file(folder / "training.safetensors")["batches"].long(), strict=True):
        loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        losses.append(loss.item())
        torch.nn.utils.clip_grad_norm_(named.values(), 1.0)
        for group, peak in peaks:
            group["lr"] = peak * share
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return {name: p.detach() for name, p in named.items()} | {"losses": torch.tensor(losses)}


def main() -> None:
    torch.set_num_threads(1)
    out = ROOT / "training" / "testdata" / "muon"
    out.mkdir(exist_ok=True)
    for name in ("qwen3", "gpt2"):
        folder = ROOT / "model" / "testdata" / "training" / name
        tensors = {f"bfloat16.{key}": value for key, value in train(folder).items()}
        with mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
            tensors |= {f"float32.{key}": value for key, value in train(folder).items()}
        save_file(tensors, out / f"{name}.safetensors")


if __name__ == "__main__":
    main()
