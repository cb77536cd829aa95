"""Times fine-tuning on conversations of mixed lengths, with each of several minigpt binaries.

Usage: python scripts/bench/packing.py MINIGPT... [--conversations N] -- TRAIN-FLAGS...

The words are made up, since only the lengths matter. Those are log-normal, as is usual of
chat data: half are under 120 words, and one in 28 is over 500. Every binary takes the same
steps on the same conversations. Validating and saving are not timed.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

MEDIAN_WORDS, SIGMA = 120, 0.8
WORDS = ["the", "of", "and", "to", "in", "is", "that", "for", "it", "with", "water", "time", "people", "make", "good"]


def conversations(count: int) -> list[str]:
    """The lengths are evenly spaced quantiles, so that even a few have the whole spread."""
    rng = random.Random(1)
    spread = statistics.NormalDist(math.log(MEDIAN_WORDS), SIGMA)
    lines = []
    for i in range(count):
        words = rng.choices(WORDS, k=round(math.exp(spread.inv_cdf((i + 0.5) / count))))
        asked = 1 + len(words) // 4
        turns = [("user", words[:asked]), ("assistant", words[asked:])]
        lines.append(json.dumps({"messages": [{"role": role, "content": " ".join(said)} for role, said in turns]}))
    rng.shuffle(lines)
    return lines


def measure(binary: str, data: Path, flags: list[str]) -> str:
    with tempfile.TemporaryDirectory() as out:
        command = [binary, "train", "--json", "--data", str(data), "--out", out, *flags]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        last = json.loads((Path(out) / "metrics.jsonl").read_text().splitlines()[-1])
    speed = [line for line in map(json.loads, printed.splitlines()) if "tokens_per_second" in line][-1]
    tokens = last["tokens"] / last["step"]
    seconds = tokens / speed["tokens_per_second"]
    return f"{binary}: {1000 * seconds:.1f} ms and {tokens:.0f} tokens a step, validation loss {last['val_loss']:.6f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binaries", nargs="+")
    parser.add_argument("--conversations", type=int, default=27)
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments = parser.parse_args(sys.argv[1:split])
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "chats.jsonl"
        data.write_text("\n".join(conversations(arguments.conversations)) + "\n")
        for binary in arguments.binaries:
            print(measure(binary, data, sys.argv[split + 1 :]), flush=True)


if __name__ == "__main__":
    main()
