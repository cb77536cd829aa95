"""Encode a JSON list of texts from stdin with Hugging Face's libraries, for the tokenizer's tests.

Usage: python scripts/reference/tokenizer_reference.py [--auto] FOLDER < texts.json
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any


def with_tokenizers(folder: Path, texts: list[str]) -> dict[str, Any]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return {"ids": [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]}


def with_transformers(folder: Path, texts: list[str]) -> dict[str, Any]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = [tokenizer.encode(text) for text in texts]
    return {
        "ids": ids,
        "decoded": [tokenizer.decode(row) for row in ids],
        "bos": tokenizer.bos_token_id,
        "eos": tokenizer.eos_token_id,
        "size": len(tokenizer),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--auto", action="store_true", help="use AutoTokenizer with its defaults, and decode too")
    arguments = parser.parse_args()
    encode = with_transformers if arguments.auto else with_tokenizers
    json.dump(encode(arguments.folder, json.load(sys.stdin.buffer)), sys.stdout)


if __name__ == "__main__":
    main()
