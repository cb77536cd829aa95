"""Convert some of the models in model/testdata with llama.cpp's converter, into model/testdata/gguf.

Usage: python scripts/reference/gguf_golden.py LLAMA_CPP_SOURCE model/testdata

The models have no tokenizers, so the files get none.
"""

import importlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

SHAPE = {"vocab_size": 37, "hidden_size": 12, "num_attention_heads": 2, "max_position_embeddings": 128}
GROUPED = SHAPE | {"intermediate_size": 10, "num_key_value_heads": 1, "head_dim": 4}
# The converter takes much for granted that the other fixtures vary, such as the pattern of windows.
NEW: dict[str, dict[str, Any]] = {
    "gpt2": SHAPE | {"model_type": "gpt2", "num_hidden_layers": 1},
    "neox": SHAPE | {"model_type": "gpt_neox", "num_hidden_layers": 2, "hidden_size": 16, "intermediate_size": 10},
    "qwen3": GROUPED
    | {
        "model_type": "qwen3",
        "num_hidden_layers": 2,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 4.0,
            "original_max_position_embeddings": 32,
            "rope_theta": 50.0,
        },
    },
    "gemma3": GROUPED
    | {
        "model_type": "gemma3_text",
        "num_hidden_layers": 7,
        "query_pre_attn_scalar": 4,
        "sliding_window": 5,
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
        },
    },
}
MODELS = {"llama3": "forms/llama32-bf16", "qwen2": "training/qwen2"} | {name: f"gguf/{name}" for name in NEW}


def write_model(folder: Path, settings: dict[str, Any]) -> None:
    torch.manual_seed(1)
    model: Any = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**settings))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()


def main(source: Path, testdata: Path) -> None:
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    gguf, conversion = importlib.import_module("gguf"), importlib.import_module("conversion")
    for name, settings in NEW.items():
        write_model(testdata / "gguf" / name, settings)
    for name, path in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            shutil.copy(testdata / path / "model.safetensors", folder)
            config = json.loads((testdata / path / "config.json").read_text())
            # The converter asks for these by the names of transformers 4.
            older = {"n_ctx": config.get("n_positions")} if name == "gpt2" else {}
            if name == "neox":
                older = {"rotary_pct": config["rope_parameters"]["partial_rotary_factor"]}
            (folder / "config.json").write_text(json.dumps(config))
            vocabulary = {"model": {"vocab": list(range(config["vocab_size"]))}, "added_tokens": []}
            (folder / "tokenizer.json").write_text(json.dumps(vocabulary))
            converter = conversion.get_model_class(config["architectures"][0])
            converter.set_vocab = converter._set_vocab_none
            job = converter(folder, gguf.LlamaFileType.ALL_F32, testdata / "gguf" / f"{name}.gguf", model_name=name)
            job.hparams.update(older)
            job.write()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
