"""Time a LoRA step of minigpt and of PEFT in alternating runs, and measure the memory of each.

Usage: python scripts/bench/lora.py --minigpt ./minigpt --model FOLDER --data text.txt

Both take the preset lora: rank 16 on all linear layers, and four sequences of 512 tokens.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

BATCH, LENGTH = 4, 512


def measure(command: list[str]) -> tuple[float, float]:
    """Return the seconds of a step, from the last line that a command prints, and its peak in GB."""
    environment = {name: value for name, value in os.environ.items() if name != "GOGC"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment) as child:
        assert child.stdout is not None
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(output)
    report = json.loads([line for line in output.splitlines() if line.startswith("{")][-1])
    return BATCH * LENGTH / report["tokens_per_second"], usage.ru_maxrss * 1024 / 1e9


def run_peft(args: argparse.Namespace) -> None:
    """Print PEFT's speed after a pass to warm up. Its weights are float32, since AVX2 has no bf16 products."""
    import torch  # here, or the measuring process would pass its size on to its children
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    base = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32, attn_implementation="sdpa")
    model = get_peft_model(base, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=5e-4, betas=(0.9, 0.99), weight_decay=0.0, fused=True)
    if args.compile:
        for layer in base.model.layers:
            layer.compile()
    passes = torch.randint(base.config.vocab_size, (BATCH, LENGTH)).chunk(args.passes)

    def accumulate(tokens: torch.Tensor) -> None:
        (model(tokens, labels=tokens, use_cache=False).loss / len(passes)).backward()

    accumulate(passes[0])
    start = time.perf_counter()
    for _step in range(args.steps):
        for tokens in passes:
            accumulate(tokens)
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
    print(json.dumps({"tokens_per_second": args.steps * BATCH * LENGTH / (time.perf_counter() - start)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minigpt", default="minigpt", help="the binary to time")
    parser.add_argument("--model", required=True, help="the base's folder")
    parser.add_argument("--data", required=True, help="a text of 20 kB or more")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=2, help="timed steps in each run")
    parser.add_argument("--passes", type=int, choices=(1, 2, 4), default=1, help="among which PEFT divides a batch")
    parser.add_argument("--compile", action="store_true", help="give PEFT torch.compile, which needs a C++ compiler")
    parser.add_argument("--peft-only", action="store_true", help="time PEFT once, in this process")
    args = parser.parse_args()
    if args.peft_only:
        run_peft(args)
        return

    with tempfile.TemporaryDirectory() as out:
        ours = [args.minigpt, "train", "--lora", "--json", "--device", "cpu", "--out", out, "--overwrite"]
        ours += ["--init", args.model, "--data", args.data, "--steps", str(args.steps), "--threads", str(args.threads)]
        theirs = [sys.executable, *sys.argv, "--peft-only"]
        rounds = [(measure(ours), measure(theirs)) for _round in range(args.rounds)]
    for name, runs in zip(("minigpt", "PEFT"), zip(*rounds, strict=True), strict=True):
        seconds, peaks = zip(*runs, strict=True)
        print(f"{name}: median step {statistics.median(seconds):.2f} s, peak {max(peaks):.2f} GB")
    ratios = [their[0] / our[0] for our, their in rounds]
    print(f"median ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
