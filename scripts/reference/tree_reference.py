"""Find continuation trees the naive way: one uncached call of transformers for each node, in float32.

Usage: python scripts/reference/tree_reference.py < REQUESTS.json

Each request has "folder", "prompt_ids", "threshold", "temperature" and "max_tokens". The output has a
list of leaves for each, depth first.
"""

import json
import math
import sys
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM


def load(folder: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def search(
    model: Any, prompt: list[int], threshold: float, temperature: float, max_tokens: int
) -> list[dict[str, Any]]:
    eos = model.config.eos_token_id
    ends = eos if isinstance(eos, list) else [eos]

    def finish_reason(ids: list[int]) -> str | None:
        if ids and ids[-1] in ends:
            return "eos"
        if len(ids) >= max_tokens:
            return "length"
        return "context" if len(prompt) + len(ids) > model.config.max_position_embeddings else None

    def leaves(ids: list[int], logprob: float, branch_points: int) -> Iterator[dict[str, Any]]:
        if reason := finish_reason(ids):
            yield {"token_ids": ids, "logprob": logprob, "branch_points": branch_points, "finish_reason": reason}
            return
        logits = model(torch.tensor([prompt + ids]), use_cache=False, logits_to_keep=1).logits[0, -1]
        probabilities = (logits.double() / temperature).softmax(-1)
        children = (probabilities > threshold).nonzero().flatten().tolist() or [int(probabilities.argmax())]
        for token in sorted(children, key=lambda token: -float(probabilities[token])):
            yield from leaves(
                [*ids, token], logprob + math.log(probabilities[token]), branch_points + (len(children) > 1)
            )

    with torch.inference_mode():
        return list(leaves([], 0.0, 0))


def main() -> None:
    trees = [
        search(load(r["folder"]), r["prompt_ids"], r["threshold"], r["temperature"], r["max_tokens"])
        for r in json.load(sys.stdin.buffer)
    ]
    json.dump(trees, sys.stdout)


if __name__ == "__main__":
    main()
