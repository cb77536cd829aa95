"""Write the model package's LoRA fixtures: adapters that PEFT saved, with what it computes from them.

Usage: python scripts/reference/lora_golden.py

Their bases are the fixtures of model_golden.py.
"""

import shutil
from pathlib import Path
from typing import Any

import torch
from model_golden import TESTDATA, VOCABULARY, Keys, edit_json
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM


def base_model(base: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(TESTDATA / base, dtype=torch.float32, attn_implementation="eager")


def record_adapter(folder: Path, base: str, options: Keys, dtype: Any = torch.float32) -> Any:
    """Save an adapter large enough that a wrong operation shows, with its logits."""
    torch.manual_seed(1)
    settings: Keys = {"task_type": "CAUSAL_LM", "r": 3, "lora_alpha": 5, "target_modules": "all-linear"}
    model = get_peft_model(base_model(base), LoraConfig(**settings | options, fan_in_fan_out="gpt2" in base))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(std=0.2)
    model.to(dtype).save_pretrained(folder)
    (folder / "README.md").unlink()

    model = PeftModel.from_pretrained(base_model(base), folder, is_trainable=True).eval()
    tokens = torch.randint(VOCABULARY, (1, 12), generator=torch.Generator().manual_seed(2))
    tokens[0, 1:3] = torch.tensor([30, 4])  # those with rows of their own
    with torch.no_grad():
        expected = {"tokens": tokens[0].float(), "positions": torch.arange(12.0), "logits": model(tokens).logits[0]}
    save_file(expected, folder / "logits.safetensors")
    targets = model.peft_config["default"].target_modules
    stable = {"target_modules": targets if isinstance(targets, str) else sorted(targets)}
    edit_json(folder / "adapter_config.json", {"base_model_name_or_path": f"../../../{base}"} | stable)
    return model


def record_training(model: Any, folder: Path) -> None:
    """Store ten steps of AdamW; adapter_test.go has the same settings."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-2, betas=(0.9, 0.99), eps=1e-5, weight_decay=0.1)
    batches = torch.randint(VOCABULARY, (10, 3, 12), generator=torch.Generator().manual_seed(3))
    losses, norms = [], []
    for batch in batches:
        loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(trained, 1.0).item())
        optimizer.step()
        optimizer.zero_grad()
    expected = {"batches": batches.float(), "losses": torch.tensor(losses), "norms": torch.tensor(norms)}
    save_file(expected | get_peft_model_state_dict(model), folder / "training.safetensors")


def main() -> None:
    torch.set_num_threads(1)
    root = TESTDATA / "lora"
    shutil.rmtree(root, ignore_errors=True)
    for name in ("gpt2", "llama-tied", "qwen2", "qwen3", "mistral", "gemma3", "neox"):
        folder = root / "training" / name
        record_training(record_adapter(folder, f"training/{name}", {}), folder)

    forms: dict[str, tuple[str, Keys]] = {
        "q-v-rslora": ("training/llama-untied", {"target_modules": ["q_proj", "v_proj"], "use_rslora": True}),
        "one-layer": ("training/qwen3", {"target_modules": ["k_proj", "down_proj"], "layers_to_transform": [1]}),
        "pattern-unscaled": ("training/gpt2", {"target_modules": r".*mlp\.c_proj", "lora_alpha": 3}),
        "tokens-tied": ("training/gpt2", {"trainable_token_indices": [30, 4]}),
        "tokens-untied": ("training/neox", {"trainable_token_indices": {"embed_in": [30], "lm_head": [4, 30]}}),
        "vision": ("forms/gemma3-vision-transformers4", {"target_modules": ["q_proj", "up_proj"]}),
    }
    for name, (base, options) in forms.items():
        record_adapter(root / "forms" / name, base, options)
    record_adapter(root / "forms" / "bf16", "forms/llama32-bf16", {"lora_dropout": 0.1}, torch.bfloat16)


if __name__ == "__main__":
    main()
