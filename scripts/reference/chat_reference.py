"""Apply chat templates with transformers.

Usage: python scripts/reference/chat_reference.py < REQUEST.json

The request has "folders" and "conversations". The output has, for each folder and conversation, the ids with
the generation prompt and without it.
"""

import json
import sys
from typing import Any

from transformers import AutoTokenizer


def apply(folder: str, conversations: list[list[dict[str, str]]]) -> list[dict[str, list[int]]]:
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    return [
        {
            name: tokenizer.apply_chat_template(messages, add_generation_prompt=name == "prompt", return_dict=False)
            for name in ("prompt", "example")
        }
        for messages in conversations
    ]


def main() -> None:
    request = json.load(sys.stdin.buffer)
    json.dump([apply(folder, request["conversations"]) for folder in request["folders"]], sys.stdout)


if __name__ == "__main__":
    main()
