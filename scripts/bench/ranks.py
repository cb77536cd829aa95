"""Time training on one rank and on several, one thread each, in alternating runs under mpirun.

Usage: python scripts/bench/ranks.py --minigpt ./minigpt-mpi
"""

import argparse
import json
import random
import statistics
import string
import subprocess
import tempfile
from pathlib import Path


def tokens_per_second(args: argparse.Namespace, ranks: int, text: Path) -> float:
    command = ["mpirun", "-n", str(ranks), args.minigpt, "train", "--json", "--threads", "1", "--config", args.config]
    command += ["--set", f"batch_size={args.batch_size}", "--steps", str(args.steps)]
    command += ["--data", str(text), "--out", str(text.with_name("run")), "--overwrite"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise SystemExit(run.stderr)
    return float(json.loads(run.stdout.splitlines()[-1])["tokens_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minigpt", default="minigpt", help="a build with the tag mpi")
    parser.add_argument("--config", default="nanogpt-gpu")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "text.txt"
        text.write_text("".join(random.Random(0).choices(string.ascii_lowercase + " ", k=20_000)))
        rounds = [[tokens_per_second(args, ranks, text) for ranks in (1, args.ranks)] for _ in range(args.rounds)]
    one, several = (statistics.median(side) for side in zip(*rounds, strict=True))
    ratios = [b / a for a, b in rounds]
    print(
        f"1 rank: {one:,.0f} tokens/s; {args.ranks} ranks: {several:,.0f};"
        f" median ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()
