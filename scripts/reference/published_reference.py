"""Run published models in transformers, for the tests in internal/testkit/published.

Usage: python scripts/reference/published_reference.py < REQUEST.json

The request has "folders", "batches" (lists of prompts), "max_tokens", "text", "window" and "output". For each
folder, the result has each prompt's ids and greedy continuation, which goes on past any EOS, and the mean loss of
the text in consecutive windows. OUTPUT/N.safetensors gets, under each prompt's number, the log probabilities
[max_tokens, vocabulary] of folder N.

Models run in float32, but GPT-NeoX in float64: in float32, transformers rounds away too much of Pythia's scores.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer


def mean_loss(model: Any, ids: Any, window: int) -> float:
    nats = 0.0
    for inputs, targets in zip(ids[:-1].split(window), ids[1:].split(window), strict=True):
        losses = torch.nn.functional.cross_entropy(model(inputs[None]).logits[0], targets, reduction="none")
        nats += losses.double().sum().item()
    return nats / (len(ids) - 1)


def run(folder: str, request: dict[str, Any], log_probs_path: Path) -> dict[str, Any]:
    tokenizer: Any = AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    if model.config.model_type == "gpt_neox":
        model.double()
    model.generation_config.eos_token_id = None
    continuations: list[dict[str, Any]] = []
    log_probs = {}
    for batch in request["batches"]:
        inputs = tokenizer(batch, padding=True, return_tensors="pt")
        output = model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=request["max_tokens"],
            pad_token_id=tokenizer.pad_token_id,
            output_logits=True,
            return_dict_in_generate=True,
        )
        for row, prompt in enumerate(batch):
            stepwise = torch.stack([step[row] for step in output.logits]).log_softmax(-1)
            log_probs[str(len(continuations))] = stepwise
            ids = output.sequences[row, inputs["input_ids"].shape[1] :].tolist()
            continuations.append({"prompt_ids": tokenizer.encode(prompt), "ids": ids})
    save_file(log_probs, log_probs_path)
    text = torch.tensor(tokenizer.encode(request["text"]))
    loss = mean_loss(model, text, request["window"])
    return {"continuations": continuations, "loss": loss, "tokens": len(text) - 1}


def main() -> None:
    request = json.load(sys.stdin.buffer)
    output = Path(request["output"])
    with torch.no_grad():
        results = [run(folder, request, output / f"{n}.safetensors") for n, folder in enumerate(request["folders"])]
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
