"""Measure what speculation gains and a schema costs, in turns with plain decoding.

Usage: python scripts/bench/decoding.py MINIGPT MODEL [--draft MODEL] [--cases copy prose schema] [-- GENERATE FLAGS]

MODEL needs a chat template, except for the case "schema". A run fails if guessing changes the text.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys

FUNCTION = """def summarise(orders, tax_rate):
    totals = {}
    for order in orders:
        if order["status"] == "cancelled":
            continue
        price = sum(item["price"] * item["count"] for item in order["items"])
        totals[order["customer"]] = totals.get(order["customer"], 0) + price * (1 + tax_rate)
    ranked = sorted(totals.items(), key=lambda pair: pair[1], reverse=True)
    for rank, (customer, total) in enumerate(ranked, start=1):
        print(f"{rank:>3}. {customer:<20} {total:>10.2f}")
    return ranked
"""
COPY = ["--chat", f"Rename the function to report, and show the whole code.\n\n```python\n{FUNCTION}```"]
PROSE = ["--chat", "Write a story about a lighthouse keeper who finds a map."]
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["engineer", "teacher", "nurse"]},
        "skills": {"type": "array", "items": {"type": "string", "maxLength": 24}, "maxItems": 3},
    },
    "required": ["name", "age", "role", "skills"],
    "additionalProperties": False,
}
SCHEMA = json.dumps({"type": "array", "items": PERSON, "minItems": 100})


def run(command: list[str]) -> tuple[float, str, str]:
    done = subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    found = re.search(r"decode ([\d.]+) tokens/s(?:, (.* guesses taken))?", done.stderr)
    if found is None:
        raise SystemExit(done.stderr)
    return float(found[1]), found[2] or "", done.stdout


def main() -> None:
    own = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minigpt")
    parser.add_argument("model")
    parser.add_argument("--draft", help="guess with this model, and not by lookup")
    parser.add_argument("--cases", nargs="+", default=["copy", "prose", "schema"])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args(sys.argv[1:own])

    guess = ["--draft", args.draft] if args.draft else ["--speculate", "lookup"]
    greedy, people = [*COPY, "--temperature", "0"], "A list of people, as JSON:"
    cases = {
        "copy": (greedy, greedy + guess),
        "prose": (PROSE, PROSE + guess),
        "schema": ([people, "--ignore-eos"], [people, "--json-schema", SCHEMA]),
    }
    generate = [args.minigpt, "generate", "-m", args.model, "--seed", "1", "-n", "160", *sys.argv[own + 1 :]]
    for name in args.cases:
        plain_rates, rates = [], []
        for _ in range(args.rounds):
            (plain_rate, _, plain_text), (rate, guesses, text) = (run(generate + flags) for flags in cases[name])
            if name != "schema" and text != plain_text:
                raise SystemExit(f"{name}: guessing changed the text")
            plain_rates.append(plain_rate)
            rates.append(rate)
        ratio = statistics.median(rate / plain for rate, plain in zip(rates, plain_rates, strict=True))
        medians = f"{statistics.median(rates):.1f} against {statistics.median(plain_rates):.1f} tokens/s"
        print(f"{name}: {medians}, ratio {ratio:.3f}", guesses, flush=True)


if __name__ == "__main__":
    main()
