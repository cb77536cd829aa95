"""Encode a JSON list of texts from stdin with Hugging Face's libraries, for the tokenizer's tests.

Usage: python scripts/reference/tokenizer_reference.py [--auto [--bare]] FOLDER < texts.json
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any


def with_tokenizers(folder: Path, texts: list[str]) -> dict[str, Any]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
    return {"ids": ids, "decoded": tokenizer.decode_batch(ids, skip_special_tokens=False)}


def with_transformers(folder: Path, texts: list[str], bare: bool) -> dict[str, Any]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = [tokenizer.encode(text, add_special_tokens=not bare) for text in texts]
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
    parser.add_argument("--auto", action="store_true", help="use AutoTokenizer with its defaults")
    parser.add_argument("--bare", action="store_true", help="with --auto, add no BOS")
    arguments = parser.parse_args()
    folder, texts = arguments.folder, json.load(sys.stdin.buffer)
    result = with_transformers(folder, texts, arguments.bare) if arguments.auto else with_tokenizers(folder, texts)
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()
