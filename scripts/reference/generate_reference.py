"""Continue prompts greedily with transformers, in float32.

Usage: python scripts/reference/generate_reference.py < REQUEST.json

The request has "folders", "prompts", "max_tokens" and "repetition_penalty". The output has, for each
folder and prompt, the prompt's ids and the new ids, text and log probability, without a final EOS.
"""

import json
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def continuations(folder: str, request: dict[str, Any]) -> list[dict[str, Any]]:
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    results = []
    for prompt in request["prompts"]:
        inputs = tokenizer(prompt, return_tensors="pt")
        prompt_ids = inputs["input_ids"][0].tolist()
        output = model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=request["max_tokens"],
            repetition_penalty=float(request["repetition_penalty"]),
            output_logits=True,
            return_dict_in_generate=True,
        )
        ids = output.sequences[0, len(prompt_ids) :].tolist()
        if ids[-1] == tokenizer.eos_token_id:
            ids.pop()
        log_prob = sum(output.logits[step][0].log_softmax(-1)[token].item() for step, token in enumerate(ids))
        results.append({"prompt_ids": prompt_ids, "ids": ids, "text": tokenizer.decode(ids), "log_prob": log_prob})
    return results


def main() -> None:
    request = json.load(sys.stdin.buffer)
    json.dump([continuations(folder, request) for folder in request["folders"]], sys.stdout)


if __name__ == "__main__":
    main()
