"""Print what transformers makes of a folder and a JSON Lines file of conversations.

Usage: python scripts/reference/finetune_reference.py FOLDER CONVERSATIONS.jsonl
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from model_logits import open_model
from transformers import AutoTokenizer


def main() -> None:
    folder, data = sys.argv[1:]
    model = open_model(folder)
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)

    def render(messages: list[Any], prompt: bool) -> list[int]:
        return list(tokenizer.apply_chat_template(messages, add_generation_prompt=prompt, return_dict=False))

    nats, tokens = 0.0, 0
    for line in Path(data).read_text(encoding="utf-8").splitlines():
        messages = json.loads(line)["messages"]
        ids = render(messages, False)
        labels = [-100] * len(ids)
        for i, message in enumerate(messages):
            if message["role"] == "assistant":
                start, end = len(render(messages[:i], True)), len(render(messages[: i + 1], False))
                while ids[end - 1] not in tokenizer.added_tokens_decoder:  # a turn ends with its marker
                    end -= 1
                labels[start:end] = ids[start:end]
        count = sum(label >= 0 for label in labels)
        with torch.no_grad():
            nats += count * model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()
        tokens += count
    result = {"loss": nats / tokens, "tokens": tokens, "temperature": model.generation_config.temperature}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
