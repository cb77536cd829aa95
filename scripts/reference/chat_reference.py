"""Apply chat templates with transformers.

Usage: python scripts/reference/chat_reference.py < REQUEST.json

The request has "folders" and "conversations". The output has, for each folder and conversation, the ids with
the generation prompt and without it. A conversation is a list of messages, or an object with "conversation",
"tools" and any variables for the template.

Or it has "sources" of templates and "variables" as JSON texts. The output has, for each source and set of
variables, the text that Jinja renders as transformers sets it up, or null if it fails.
"""

import json
import sys
from datetime import datetime
from typing import Any

from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template

TODAY = datetime(2025, 3, 9, 14, 5, 6)


def apply(folder: str, conversations: list[Any]) -> list[dict[str, list[int]]]:
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    arguments = [given if isinstance(given, dict) else {"conversation": given} for given in conversations]
    return [
        {
            name: tokenizer.apply_chat_template(**given, add_generation_prompt=name == "prompt", return_dict=False)
            for name in ("prompt", "example")
        }
        for given in arguments
    ]


def render(source: str, variables: str) -> str | None:
    try:
        return str(_compile_jinja_template(source).render(json.loads(variables), strftime_now=TODAY.strftime))
    except Exception:
        return None


def main() -> None:
    request = json.load(sys.stdin.buffer)
    if "sources" in request:
        json.dump([[render(source, v) for v in request["variables"]] for source in request["sources"]], sys.stdout)
    else:
        json.dump([apply(folder, request["conversations"]) for folder in request["folders"]], sys.stdout)


if __name__ == "__main__":
    main()
