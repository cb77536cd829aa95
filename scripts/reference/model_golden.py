"""Write the model package's fixtures: tiny random models, with what PyTorch computes from them.

Usage: python scripts/reference/model_golden.py
"""

import json
import shutil
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

TESTDATA = Path(__file__).resolve().parents[2] / "model" / "testdata"
VOCABULARY = 37
Keys = dict[str, Any]

GPT2: Keys = {
    "model_type": "gpt2",
    "n_positions": 16,
    "n_embd": 16,
    "n_layer": 2,
    "n_head": 2,
    "n_inner": 24,
    "embd_pdrop": 0.0,
    "attn_pdrop": 0.0,
    "resid_pdrop": 0.0,
}
LLAMA: Keys = {
    "model_type": "llama",
    "max_position_embeddings": 16,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 24,
}
QWEN2: Keys = LLAMA | {"model_type": "qwen2", "rope_theta": 1e6, "tie_word_embeddings": True}
LLAMA32_ROPE: Keys = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
LLAMA32: Keys = LLAMA | {
    "max_position_embeddings": 131072,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "rope_parameters": LLAMA32_ROPE,
    "tie_word_embeddings": True,
}
# Twelve tokens pass these windows and original contexts. Narrower models train chaotically: one bit of a
# weight then moves the tenth step of PyTorch itself by more than the tests allow.
YARN: Keys = {"rope_type": "yarn", "rope_theta": 30.0, "factor": 4.0, "original_max_position_embeddings": 8}
SMALL: Keys = LLAMA | {
    "hidden_size": 18,
    "head_dim": 10,
    "intermediate_size": 13,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
WINDOW_IN_LAYER_1: Keys = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
QWEN3: Keys = SMALL | WINDOW_IN_LAYER_1 | {"model_type": "qwen3", "rope_parameters": YARN}
MISTRAL: Keys = SMALL | {"model_type": "mistral", "sliding_window": 5}
GEMMA3: Keys = SMALL | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 3,
    "query_pre_attn_scalar": 40,
    "rms_norm_eps": 0.1,
    "sliding_window": 4,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 300.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
    },
    "pad_token_id": None,  # whose embedding PyTorch would not train
}
NEOX: Keys = {
    "model_type": "gpt_neox",
    "max_position_embeddings": 16,
    "hidden_size": 18,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 13,
    "rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "partial_rotary_factor": 0.5},
}
# Gaps put tokens far apart without the cost of attending to everything between.
LONG_POSITIONS = [0, 1, 700, 3000, 8191, 8192, 8193, 20000, 65536, 100000, 131070, 131071]


def build(keys: Keys, *, zero_biases: bool = False) -> Any:
    """Make a model whose weights, gains and biases are large enough that a wrong operation shows."""
    torch.manual_seed(1)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(vocab_size=VOCABULARY, **deepcopy(keys)))
    return randomize(model, zero_biases=zero_biases)


def randomize(model: Any, *, zero_biases: bool = False) -> Any:
    gain = 0.0 if model.config.model_type.startswith("gemma3") else 1.0
    for name, parameter in model.named_parameters():
        is_bias = name.endswith(".bias")
        parameter.data.normal_(mean=gain if parameter.ndim == 1 and not is_bias else 0.0, std=0.3)
        if is_bias and zero_biases:
            parameter.requires_grad_(False).zero_()
    return model.eval()


def save(model: Any, folder: Path, shard_size: str = "1GB") -> Path:
    model.save_pretrained(folder, max_shard_size=shard_size)
    return folder


def edit_json(path: Path, changes: Keys, remove: tuple[str, ...] = ()) -> None:
    keys = {key: value for key, value in json.loads(path.read_text()).items() if key not in remove}
    path.write_text(json.dumps(keys | changes, indent=2, sort_keys=True) + "\n")


def edit_tensors(folder: Path, edit: Callable[[Keys], Keys]) -> None:
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in edit(load_file(path)).items()}
    save_file(tensors, path, metadata={"format": "pt"})


def as_transformers4(folder: Path) -> None:
    """Rewrite config.json with the keys that transformers 4 used."""
    path = folder / "config.json"
    keys = json.loads(path.read_text())
    scaling = keys["rope_parameters"]
    changes = {
        "rope_theta": scaling.pop("rope_theta"),
        "rope_scaling": None if scaling["rope_type"] == "default" else scaling,
        "torch_dtype": keys["dtype"],
        "transformers_version": "4.45.0",
    }
    edit_json(path, changes, remove=("rope_parameters", "dtype", "layer_types"))


def record_logits(folder: Path, positions: list[int] | None = None) -> None:
    """Store what transformers computes in float32 from the folder as it now is."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    ids = torch.tensor([positions or list(range(12))])
    tokens = torch.randint(VOCABULARY, ids.shape, generator=torch.Generator().manual_seed(2))
    with torch.no_grad():
        logits = model(tokens, position_ids=ids, attention_mask=torch.ones_like(ids)).logits
    expected = {"tokens": tokens[0].float(), "positions": ids[0].float(), "logits": logits[0]}
    save_file(expected, folder / "logits.safetensors")


def record_training(model: Any, folder: Path) -> None:
    """Store the first gradients and ten steps of AdamW; training_test.go has the same settings."""
    record_logits(save(model, folder))
    named = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    if model.config.model_type == "gpt_neox":  # as its files have it
        named["embed_out.weight"] = named.pop("lm_head.weight")
    groups = [
        {"params": [p for p in named.values() if p.ndim == 2], "weight_decay": 0.1},
        {"params": [p for p in named.values() if p.ndim == 1], "weight_decay": 0.0},
    ]
    # A key bias has no true gradient; a large epsilon keeps Adam from amplifying the rounding in it.
    optimizer = torch.optim.AdamW(groups, lr=1e-2, betas=(0.9, 0.99), eps=1e-5)
    batches = torch.randint(VOCABULARY, (10, 3, 12), generator=torch.Generator().manual_seed(3))
    expected: Keys = {"batches": batches.float()}
    losses, norms = [], []
    for step, batch in enumerate(batches):
        loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        if step == 0:
            expected |= {f"gradient.{name}": parameter.grad.clone() for name, parameter in named.items()}
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(named.values(), 1.0).item())
        optimizer.step()
        optimizer.zero_grad()
    assert max(norms) > 1.0, "no step was clipped"
    expected |= {f"final.{name}": parameter.detach() for name, parameter in named.items()}
    expected |= {"losses": torch.tensor(losses), "norms": torch.tensor(norms)}
    save_file(expected, folder / "training.safetensors")


def write_training(root: Path) -> None:
    record_training(build(GPT2), root / "gpt2")
    record_training(build(GPT2 | {"minigpt_bias_free": True}, zero_biases=True), root / "gpt2-bias-free")
    record_training(build(LLAMA | {"tie_word_embeddings": True}), root / "llama-tied")
    record_training(build(LLAMA | {"head_dim": 8}), root / "llama-untied")
    record_training(build(QWEN2), root / "qwen2")
    record_training(build(QWEN3), root / "qwen3")
    record_training(build(MISTRAL), root / "mistral")
    record_training(build(GEMMA3), root / "gemma3")
    record_training(build(NEOX), root / "neox")


def write_gpt2_forms(root: Path) -> None:
    mask = torch.ones(1, 1, 16, 16).tril()
    buffers = {"h.0.attn.bias": mask.bool(), "h.1.attn.bias": mask.byte(), "h.0.attn.masked_bias": torch.tensor(-1e4)}
    folder = save(build(GPT2), root / "gpt2-bare-names-masks")
    edit_tensors(folder, lambda old: {name.removeprefix("transformer."): t for name, t in old.items()} | buffers)
    record_logits(folder)

    folder = save(build(GPT2), root / "gpt2-compiled-stored-head")
    record_logits(folder)  # first, because transformers does not know torch.compile's prefix
    edit_tensors(folder, lambda old: old | {"lm_head.weight": old["transformer.wte.weight"]})
    edit_tensors(folder, lambda old: {f"_orig_mod.{name}": tensor for name, tensor in old.items()})

    options = {"activation_function": "gelu", "layer_norm_epsilon": 0.01, "tie_word_embeddings": False, "n_inner": None}
    record_logits(save(build(GPT2 | options).half(), root / "gpt2-f16-exact-gelu-untied"))
    record_logits(save(build(GPT2 | {"minigpt_bias_free": True}), root / "gpt2-biases-trained-later"))


def write_llama_forms(root: Path) -> None:
    record_logits(save(build(LLAMA32).bfloat16(), root / "llama32-bf16"), LONG_POSITIONS)

    folder = save(build(LLAMA32).bfloat16(), root / "llama32-transformers4")
    as_transformers4(folder)
    edit_json(folder / "config.json", {"bos_token_id": 30, "eos_token_id": [31, 32]})
    edit_json(folder / "generation_config.json", {"do_sample": True, "temperature": 0.6, "eos_token_id": [32, 33]})
    record_logits(folder, LONG_POSITIONS)

    folder = save(build(QWEN2).bfloat16(), root / "qwen2-transformers4")
    as_transformers4(folder)
    edit_json(folder / "config.json", {"sliding_window": 4, "use_sliding_window": False})
    record_logits(folder)

    record_logits(save(build(LLAMA | {"rms_norm_eps": 0.01}), root / "llama-shards", shard_size="8KB"))
    record_logits(save(build(LLAMA | {"attention_bias": True}).half(), root / "llama-f16-attention-bias"))
    linear = {"mlp_bias": True, "rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0}}
    record_logits(save(build(LLAMA | linear), root / "llama-mlp-bias-linear-rope"))

    folder = save(build(LLAMA), root / "llama-tied-but-head-differs")
    edit_json(folder / "config.json", {"tie_word_embeddings": True})
    record_logits(folder)

    folder = save(build(LLAMA | {"tie_word_embeddings": True}), root / "llama-tied-head-only")
    edit_tensors(folder, lambda old: {name.replace("model.embed_tokens", "lm_head"): t for name, t in old.items()})
    record_logits(folder)


def write_window_and_yarn_forms(root: Path) -> None:
    long = {"max_position_embeddings": 131072, "head_dim": 32, "num_hidden_layers": 1, "attention_bias": True}
    yarn = YARN | {"rope_theta": 1e4, "original_max_position_embeddings": 8192, "factor": 16.0}
    folder = save(build(QWEN3 | long | {"rope_parameters": yarn}).bfloat16(), root / "qwen3-yarn-transformers4")
    as_transformers4(folder)
    record_logits(folder, LONG_POSITIONS)

    yarn = YARN | {"truncate": False, "beta_fast": 1.1, "beta_slow": 0.2, "mscale": 3.0, "mscale_all_dim": 0.5}
    keys = SMALL | WINDOW_IN_LAYER_1 | {"model_type": "qwen2", "rope_parameters": yarn}
    folder = save(build(keys).half(), root / "qwen2-window-yarn-options")
    as_transformers4(folder)
    record_logits(folder)

    record_logits(save(build(MISTRAL | {"sliding_window": None}).half(), root / "mistral-null-window"))
    folder = save(build(MISTRAL).half(), root / "mistral-layer-types")
    edit_json(folder / "config.json", {"layer_types": ["sliding_attention", "full_attention"]})
    record_logits(folder)


def write_gemma3_forms(root: Path) -> None:
    ropes = {"full_attention": {"rope_type": "default"}, "sliding_attention": YARN | {"attention_factor": 1.5}}
    options = {"rope_parameters": ropes, "attention_bias": True, "tie_word_embeddings": False}
    record_logits(save(build(GEMMA3 | options).half(), root / "gemma3-local-yarn-bias-untied"))

    torch.manual_seed(1)
    vision = {"hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = AutoConfig.for_model(
        "gemma3",
        text_config=deepcopy(GEMMA3) | {"vocab_size": VOCABULARY},
        vision_config=vision | {"image_size": 4, "patch_size": 2, "vision_use_head": False},
        mm_tokens_per_image=1,
    )
    folder = save(randomize(AutoModelForCausalLM.from_config(config)).bfloat16(), root / "gemma3-vision-transformers4")
    # As published: with the keys of transformers 4, less those that have their defaults.
    text = {key: value for key, value in GEMMA3.items() if key not in ("layer_types", "rope_parameters")} | {
        "vocab_size": VOCABULARY,
        "sliding_window_pattern": 3,
        "rope_local_base_freq": 20.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    }
    edit_json(folder / "config.json", {"text_config": text, "eos_token_id": [1, 6]}, remove=("tie_word_embeddings",))
    record_logits(folder)


def write_neox_forms(root: Path) -> None:
    options = {"use_parallel_residual": False, "attention_bias": False, "hidden_act": "gelu_fast"}
    folder = save(build(NEOX | options | {"tie_word_embeddings": True}).half(), root / "neox-sequential-transformers4")
    scaling = {key: value for key, value in YARN.items() if key != "rope_theta"}
    changes = {"rotary_pct": 0.7, "rotary_emb_base": 40, "rope_scaling": scaling}
    edit_json(folder / "config.json", changes, remove=("rope_parameters",))
    mask = torch.ones(1, 1, 16, 16).tril().bool()
    buffers = {"bias": mask, "masked_bias": torch.tensor(-1e4), "rotary_emb.inv_freq": torch.ones(3)}
    edit_tensors(folder, lambda old: old | {f"gpt_neox.layers.0.attention.{name}": t for name, t in buffers.items()})
    record_logits(folder)


def write_frequencies(path: Path) -> None:
    """Store the rotary frequencies of published models, whose last bits matter at long positions."""
    qwen3_yarn = {"rope_theta": 1e6, "original_max_position_embeddings": 32768}
    published = {
        "llama-3.2-1b": LLAMA32,
        "llama-3.2-3b": LLAMA32 | {"head_dim": 128},
        "llama-3.1-8b": LLAMA32 | {"head_dim": 128, "rope_parameters": LLAMA32_ROPE | {"factor": 8.0}},
        "qwen2.5-0.5b": QWEN2 | {"head_dim": 64},
        "qwen2.5-3b": QWEN2 | {"head_dim": 128},
        "qwen3-8b-yarn": QWEN3 | {"head_dim": 128, "rope_parameters": YARN | qwen3_yarn},
        "smollm2-135m": LLAMA | {"head_dim": 64, "rope_theta": 100000.0},
    }
    tensors = {name: build(keys).model.rotary_emb.inv_freq for name, keys in published.items()}
    configs = {name: json.dumps(keys | {"vocab_size": VOCABULARY}) for name, keys in published.items()}
    save_file(tensors, path, metadata={"configs": json.dumps(configs)})


def main() -> None:
    torch.set_num_threads(1)
    for name in ("training", "forms"):
        shutil.rmtree(TESTDATA / name, ignore_errors=True)
    write_training(TESTDATA / "training")
    write_gpt2_forms(TESTDATA / "forms")
    write_llama_forms(TESTDATA / "forms")
    write_window_and_yarn_forms(TESTDATA / "forms")
    write_gemma3_forms(TESTDATA / "forms")
    write_neox_forms(TESTDATA / "forms")
    write_frequencies(TESTDATA / "frequencies.safetensors")


if __name__ == "__main__":
    main()
