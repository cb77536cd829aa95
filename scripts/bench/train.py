"""Time a training step of minigpt and of PyTorch, in alternating runs.

Usage: python scripts/bench/train.py --minigpt ./minigpt --config nanogpt-cpu
"""

import argparse
import json
import statistics
import subprocess

import torch
from torch_peer import Peer, Shape

SHAPES = {
    "nanogpt-cpu": Shape(layers=4, heads=4, width=128, context=64, batch=12, steps=30),
    "nanogpt-gpu": Shape(layers=6, heads=6, width=384, context=256, batch=8, steps=3),
}


def minigpt_milliseconds(binary: str, config: str, steps: int, threads: int) -> float:
    command = [binary, "bench", "train", "--json", "--device", "cpu", "--config", config, "--set", "dropout=0"]
    command += ["--batch-size", str(SHAPES[config].batch)]
    command += ["--steps", str(steps), "--threads", str(threads)]
    return float(json.loads(subprocess.check_output(command))["step_milliseconds"])


def fastest_peer(shape: Shape, steps: int, compiled: bool) -> tuple[str, Peer]:
    """Return the form of GELU with which PyTorch is faster, and the model that uses it."""
    peers = {gelu: Peer(shape, gelu) for gelu in ("none", "tanh")}
    if compiled:
        for peer in peers.values():
            peer.compile()
    return min(peers.items(), key=lambda item: item[1].median_milliseconds(steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minigpt", default="minigpt", help="the binary to time")
    parser.add_argument("--config", choices=SHAPES, default="nanogpt-cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, help="timed steps in each run")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, which needs a C++ compiler")
    args = parser.parse_args()
    shape = SHAPES[args.config]
    steps = args.steps or shape.steps
    if min(args.threads, args.rounds, steps) < 1:
        parser.error("--threads, --rounds and --steps must be at least 1")

    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    print(f"{args.config}, batch {shape.batch}, {args.threads} threads, PyTorch {torch.__version__}")
    peers = {"eager": fastest_peer(shape, steps, compiled=False)}
    if args.compile:
        peers["torch.compile"] = fastest_peer(shape, steps, compiled=True)

    ours: list[float] = []
    theirs: dict[str, list[float]] = {name: [] for name in peers}
    for _round in range(args.rounds):
        ours.append(minigpt_milliseconds(args.minigpt, args.config, steps, args.threads))
        for name, (_, peer) in peers.items():
            theirs[name].append(peer.median_milliseconds(steps))
    print(f"minigpt: median step {statistics.median(ours):.1f} ms")
    for name, times in theirs.items():
        ratios = [their / our for their, our in zip(times, ours, strict=True)]
        print(
            f"{name} (GELU approximate={peers[name][0]}): median step {statistics.median(times):.1f} ms; "
            f"median ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
