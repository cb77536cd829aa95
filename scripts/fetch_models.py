"""Download the published models that some tests read, and link them under one folder.

Usage: python scripts/fetch_models.py FOLDER; then set MINIGPT_TEST_MODELS=FOLDER.
"""

import argparse
from pathlib import Path

from huggingface_hub import snapshot_download

MODELS = {
    "gpt2": "openai-community/gpt2",
    "distilgpt2": "distilbert/distilgpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "pythia": "EleutherAI/pythia-70m",
}
FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, repository in MODELS.items():
        snapshot = snapshot_download(repository, allow_patterns=FILES)
        link = folder / name
        link.unlink(missing_ok=True)
        link.symlink_to(snapshot)


if __name__ == "__main__":
    main()
