"""Open model folders in transformers, or adapters in PEFT, and store their logits.

Usage: python scripts/reference/model_logits.py OUTPUT.safetensors "1 2 3" FOLDER...

Every tensor of a model must fit. The output holds, under each FOLDER as given, the float32 logits of the token ids.
"""

import argparse
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM


def open_model(folder: str) -> Any:
    if (Path(folder) / "adapter_config.json").exists():
        warnings.filterwarnings("error", "Unexpected keyword arguments")
        return AutoPeftModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    if problems := {kind: names for kind, names in report.items() if names}:
        sys.exit(f"{folder} does not open cleanly in transformers: {problems}")
    return model


def logits_of(folder: str, tokens: list[int]) -> Any:
    with torch.no_grad():
        return open_model(folder)(torch.tensor([tokens])).logits[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("tokens")
    parser.add_argument("folders", nargs="+")
    arguments = parser.parse_args()
    tokens = [int(token) for token in arguments.tokens.split()]
    save_file({folder: logits_of(folder, tokens) for folder in arguments.folders}, arguments.output)


if __name__ == "__main__":
    main()
