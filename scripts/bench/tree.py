"""Time `minigpt tree` against the uncached search in transformers, and check that their leaves agree.

Usage: python scripts/bench/tree.py MINIGPT MODEL_FOLDER

The prompt is the first 200 tokens of TEXT. minigpt is timed as a whole process, loading included;
transformers only while it searches, after a first call to warm it up.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

sys.path.append(str(Path(__file__).resolve().parents[1] / "reference"))
from tree_reference import load, search

TEXT = (
    "The ferry left the harbour a little after six, when the fog had lifted enough for the pilot to see the "
    "second buoy. There were eleven passengers on board, and most of them had made the crossing so often that "
    "they no longer looked out of the windows. A nurse slept against her bag. Two brothers who repaired boilers "
    "argued about a football match that neither had watched. Near the stern a schoolteacher marked essays with a "
    "green pen, stopping now and then to warm her hands on a paper cup of tea. The island had once had a cannery, "
    "a bank and three churches, but the herring had moved north and the young people had followed the work to the "
    "mainland. What remained was a shop, a school with nineteen pupils, and a lighthouse that ran by itself. The "
    "captain had been born there, and he said that he would be buried there too, if anyone was left to dig. That "
    "morning he noticed a man whom he had never seen before, standing alone at the rail with a wooden box under "
    "his arm. When the boat came in, the man turned to him and asked where he could find the keeper of the light."
)
PROMPT_TOKENS = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minigpt")
    parser.add_argument("model")
    parser.add_argument("--threshold", type=float, default=0.1)
    parser.add_argument("--max-tokens", type=int, default=10)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()

    tokenizer: Any = AutoTokenizer.from_pretrained(args.model)
    prompt = tokenizer.decode(tokenizer.encode(TEXT)[:PROMPT_TOKENS])
    command = [args.minigpt, "tree", "--json", "--device=cpu", f"--model={args.model}", f"--threads={args.threads}"]
    command += [f"--threshold={args.threshold}", f"--max-tokens={args.max_tokens}", prompt]
    times = []
    for _ in range(3):
        began = time.perf_counter()
        output = subprocess.check_output(command)
        times.append(time.perf_counter() - began)
    ours, tree = statistics.median(times), json.loads(output)

    torch.set_num_threads(args.threads)
    model, ids = load(args.model), tree["prompt_token_ids"]
    search(model, ids, args.threshold, 1, 1)
    began = time.perf_counter()
    leaves = search(model, ids, args.threshold, 1, args.max_tokens)
    theirs = time.perf_counter() - began

    if [leaf["token_ids"] for leaf in leaves] != [leaf["token_ids"] for leaf in tree["leaves"]]:
        sys.exit("The two searches found different leaves.")
    print(f"{len(ids)} prompt tokens, the same {len(leaves)} leaves")
    print(f"minigpt {ours:.2f} s, transformers {theirs:.2f} s: {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
