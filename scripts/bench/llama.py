"""Time generation by minigpt and by llama.cpp on one model, in alternating runs.

Usage: python scripts/bench/llama.py --minigpt ./minigpt --model FOLDER
           --llama-bench PATH --bf16 FILE.gguf --q8 FILE.gguf --same FILE.gguf...

For AVX2 alone, set MINIGPT_CPU=avx2 and give a llama-bench that was built without AVX-512.
llama-bench decodes from an empty context, so minigpt decodes after a prompt of one token.
minigpt's times include sampling, which llama-bench leaves out.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

PROMPT_TOKENS = 512
BATCH = 8


def report_of(command: list[str]) -> Any:
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{run.stderr}")
    return json.loads(run.stdout)


@dataclass
class Minigpt:
    binary: str
    flags: list[str]

    def rate(self, phase: str, prompt: int, new: int, batch: int = 1) -> float:
        command = [self.binary, "bench", "generate", *self.flags]
        command += ["--prompt-tokens", str(prompt), "-n", str(new), "--batch", str(batch)]
        return float(report_of(command)[f"{phase}_tokens_per_second"])

    def weight_bytes(self) -> int:
        return int(report_of([self.binary, "info", *self.flags])["model"]["weight_bytes"])


def llama_rate(command: list[str], prompt: int, new: int) -> float:
    return float(report_of([*command, "-p", str(prompt), "-n", str(new)])[0]["avg_ts"])


def bandwidth(block: torch.Tensor) -> float:
    """The best of a few passes over the block, in bytes a second."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        block.sum()
        seconds.append(time.perf_counter() - start)
    return float(block.nbytes) / min(seconds)


def compare(args: argparse.Namespace, label: str, model: str, weights: str, gguf: str, block: torch.Tensor) -> None:
    flags = ["-m", model, "--weights", weights, "--device", "cpu", "--json"]
    ours = Minigpt(args.minigpt, [*flags, "--threads", str(args.threads)])
    peer = [args.llama_bench, "-m", gguf, "-t", str(args.threads), "-r", "1", "-o", "json"]
    peer += ["-fa", args.flash_attention]
    gigabytes = ours.weight_bytes() / 1e9
    pairs: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for _ in range(args.rounds):
        prefill = ours.rate("prefill", PROMPT_TOKENS, 1)
        pairs["prompt tokens/s, against llama.cpp"].append((prefill, llama_rate(peer, PROMPT_TOKENS, 0)))
        decode = ours.rate("decode", 1, args.tokens)
        pairs["decoded tokens/s, against llama.cpp"].append((decode, llama_rate(peer, 0, args.tokens)))
        pairs[f"batch of {BATCH} tokens/s, against one"].append((ours.rate("decode", 1, args.tokens, BATCH), decode))
        pairs["decoding GB/s, against reading memory"].append((decode * gigabytes, bandwidth(block) / 1e9))
    for name, rounds in pairs.items():
        left, right = (statistics.median(side) for side in zip(*rounds, strict=True))
        ratios = [a / b for a, b in rounds]
        print(
            f"{label} {name}: {left:.1f} and {right:.1f}, ratio {statistics.median(ratios):.2f}"
            f" ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minigpt", default="minigpt", help="the binary to time")
    parser.add_argument("--model", required=True, help="the model's Hugging Face folder")
    parser.add_argument("--llama-bench", default="llama-bench", help="from a native build")
    parser.add_argument("--bf16", help="the model as a bf16 GGUF file")
    parser.add_argument("--q8", help="the model as a Q8_0 GGUF file")
    parser.add_argument("--same", nargs="*", default=[], type=Path, help="GGUF files that both sides run")
    parser.add_argument("--flash-attention", choices=["auto", "on", "off"], default="auto")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=128, help="how many to decode")
    args = parser.parse_args()
    if min(args.threads, args.rounds, args.tokens) < 1:
        parser.error("--threads, --rounds and --tokens must be at least 1")
    if not (args.bf16 or args.q8 or args.same):
        parser.error("give --bf16, --q8 or --same")
    torch.set_num_threads(args.threads)
    block = torch.ones(1 << 27)
    for weights, gguf in ("bf16", args.bf16), ("int8", args.q8):
        if gguf:
            compare(args, weights, args.model, weights, gguf, block)
    for file in args.same:
        compare(args, file.stem, str(file), "auto", str(file), block)


if __name__ == "__main__":
    main()
