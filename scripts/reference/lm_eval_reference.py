"""Check that lm-evaluation-harness gets the same scores from a running server as from transformers.

Usage: minigpt serve -m FOLDER --weights f32 &
       python scripts/reference/lm_eval_reference.py FOLDER [URL]

It needs `pip install 'lm-eval[api]' accelerate` beside scripts/requirements.txt. There is a task for each
of the harness's kinds of request, made up here, so nothing is downloaded.
"""

import importlib
import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

TOLERANCE = 1e-3  # nats, in the sum over a continuation
CAPITALS = {
    "France": "Paris", "Japan": "Tokyo", "Iceland": "Reykjavík", "Colombia": "Bogotá", "Australia": "Canberra",
    "Canada": "Ottawa", "Brazil": "Brasília", "Turkey": "Ankara", "Egypt": "Cairo", "Italy": "Rome",
    "Moldova": "Chișinău", "Kenya": "Nairobi", "Peru": "Lima", "Nigeria": "Abuja", "Norway": "Oslo", "Togo": "Lomé",
}  # fmt: skip


def tasks(folder: Path) -> list[dict[str, Any]]:
    chance = random.Random(1)
    records = []
    for country, city in CAPITALS.items():
        choices = sorted([city, *chance.sample([other for other in CAPITALS.values() if other != city], 3)])
        story = f"We flew to {city}, the capital of {country} (東京 was too far 🙂), and paid €{chance.randrange(999)}."
        records.append({"country": country, "city": city, "choices": choices, "story": story})
    data = folder / "capitals.jsonl"
    data.write_text("\n".join(json.dumps(record) for record in records))
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(folder)},
        "test_split": "test",
        "doc_to_text": "Q: What is the capital of {{country}}?\nA:",
        "doc_to_target": "{{city}}",
    }
    kinds: dict[str, dict[str, Any]] = {
        "multiple_choice": {"doc_to_choice": "choices", "num_fewshot": 2, "fewshot_split": "test"},
        "loglikelihood": {"doc_to_target": " {{city}}", "doc_to_text": "The capital city of {{country}} is called"},
        "loglikelihood_rolling": {"doc_to_text": "", "doc_to_target": "{{story}}"},
        "generate_until": {
            "num_fewshot": 2,
            "fewshot_split": "test",
            "generation_kwargs": {"until": ["\n"], "max_gen_toks": 8, "do_sample": False},
            "filter_list": [
                {"name": "trim", "filter": [{"function": "remove_whitespace"}, {"function": "take_first"}]}
            ],
        },
    }
    return [common | {"task": kind, "output_type": kind} | settings for kind, settings in kinds.items()]


def leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple) else [value]


def main() -> None:
    harness = importlib.import_module("lm_eval")
    folder, url = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "http://127.0.0.1:8080"
    models = {
        "local-completions": {"model": folder, "base_url": url + "/v1/completions", "max_retries": 1},
        "hf": {"pretrained": folder, "dtype": "float32"},
    }
    with tempfile.TemporaryDirectory() as temporary:
        ours, theirs = (
            harness.simple_evaluate(
                name, arguments, tasks(Path(temporary)), batch_size=8, device="cpu", bootstrap_iters=0
            )
            for name, arguments in models.items()
        )
    agree = True
    for task, scores in theirs["results"].items():
        for metric, score in scores.items():
            if isinstance(score, float):
                print(f"{task} {metric}: server {ours['results'][task][metric]:.6g}, transformers {score:.6g}")
        answers = [leaves([sample["resps"] for sample in run["samples"][task]]) for run in (ours, theirs)]
        pairs = list(zip(*answers, strict=True))
        gap = max((abs(a - b) for a, b in pairs if isinstance(b, float)), default=0.0)
        unequal = [(a, b) for a, b in pairs if not isinstance(b, float) and a != b]
        print(f"{task}: {len(pairs)} answers, log probabilities within {gap:.1e}, others that differ: {unequal}")
        agree = agree and gap <= TOLERANCE and not unequal
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
