"""Heal text the slow, plain way with transformers: no cache, no batch and no index.

Usage: python scripts/reference/heal_reference.py < REQUEST.json

The request is a list of models, each with a "folder" and "cases" of "stable" ids, "unstable" text
and "beams". The output has, for each model and case, the "token_ids" and their "logprob".
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM


def ordinary_tokens(folder: str) -> dict[int, bytes]:
    """The bytes of every token that healing may use, by id."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}
    tokenizer = json.loads(Path(folder, "tokenizer.json").read_bytes())
    added = {token["id"] for token in tokenizer["added_tokens"]}
    return {
        token: bytes(byte_of[character] for character in spelling)
        for spelling, token in tokenizer["model"]["vocab"].items()
        if spelling and token not in added
    }


def heal(model: Any, tokens: dict[int, bytes], stable: list[int], unstable: bytes, width: int) -> dict[str, Any]:
    best_score = float("-inf")
    best_ids: list[int] = []
    beams: list[tuple[float, list[int], bytes]] = [(0.0, [], unstable)]
    while beams:
        pairs = []
        for score, ids, rest in beams:
            logits = model(torch.tensor([stable + ids]), use_cache=False).logits[0, -1]
            log_probs = logits.double().log_softmax(-1).tolist()
            for token, text in tokens.items():
                if (rest.startswith(text) or text.startswith(rest)) and score + log_probs[token] > best_score:
                    pairs.append((score + log_probs[token], [*ids, token], rest[len(text) :]))
        beams = []
        for score, ids, rest in sorted(pairs, key=lambda pair: -pair[0])[:width]:
            if rest:
                beams.append((score, ids, rest))
            elif score > best_score:
                best_score, best_ids = score, ids
    return {"token_ids": best_ids, "logprob": best_score}


def heal_cases(folder: str, cases: list[dict[str, Any]]) -> list[dict[str, Any]]:
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = ordinary_tokens(folder)
    results = []
    for case in cases:
        stable = case["stable"] or [model.config.eos_token_id]
        results.append(heal(model, tokens, stable, case["unstable"].encode(), case["beams"]))
    return results


def main() -> None:
    torch.set_num_threads(1)  # other tests run beside this one
    with torch.inference_mode():
        json.dump([heal_cases(entry["folder"], entry["cases"]) for entry in json.load(sys.stdin.buffer)], sys.stdout)


if __name__ == "__main__":
    main()
