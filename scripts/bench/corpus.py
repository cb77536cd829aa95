"""Measure the preparation of large corpora: time, peak memory, a second start, and recovery from kill -9.

Usage: python scripts/bench/corpus.py MINIGPT [--megabytes 200 2000] [--format txt] [-- TRAIN FLAGS]

The text is made up, in a temporary folder that needs three times the largest size.
"""

import argparse
import csv
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]


def megabyte_batches(count: int) -> Iterator[list[str]]:
    """Documents of half a million words with Zipf's frequencies, about a megabyte at a time."""
    random = np.random.default_rng(1)
    letters = np.array(list("eeeettaaooiinnsshhrrdlcumwfgypbvk"))
    size = 500_000
    lengths = np.log2(np.arange(size) + 2) // 2 + random.integers(1, 3, size)
    spelled = "".join(random.choice(letters, 12 * size))
    words = np.array([spelled[12 * i : 12 * i + int(n)] for i, n in enumerate(lengths)], dtype=object)
    words[[2, 5]] = ",", ".\n"
    written = 0
    while written < count * 10**6:
        ranks = (size ** random.random((400, 400))).astype(int) - 1
        batch = [" ".join(row) for row in words[ranks].tolist()]
        written += sum(map(len, batch))
        yield batch


def write_corpus(path: Path, megabytes: int, alpaca: bool) -> None:
    batches = megabyte_batches(megabytes)
    if path.suffix == ".parquet":
        with pq.ParquetWriter(path, pa.schema({"text": pa.string()})) as writer:
            while group := [text for _, batch in zip(range(256), batches, strict=False) for text in batch]:
                writer.write_table(pa.table({"text": group}))
        return
    with path.open("w") as file:
        if path.suffix == ".csv":
            table = csv.writer(file)
            table.writerow(["id", "text"])
            table.writerows(enumerate(text for batch in batches for text in batch))
        elif path.suffix == ".json":
            for i, text in enumerate(text for batch in batches for text in batch):
                record = {"instruction": text[:200], "output": text[200:]} if alpaca else {"text": text}
                file.write(("," if i else "[") + json.dumps(record, indent=1))
            file.write("]")
        for batch in batches:
            file.writelines((text if path.suffix == ".txt" else json.dumps({"text": text})) + "\n" for text in batch)


def train(command: list[str], cache: Path, kill: bool = False) -> tuple[float, int, str]:
    """Return the seconds until the run starts, its peak resident memory until then in MB, and its validation loss."""
    environment = os.environ | {"MINIGPT_CACHE": str(cache)}
    began, started, peak, lines = time.monotonic(), 0.0, 0, []
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        assert run.stdout
        while kill and run.poll() is None:
            if any(file.stat().st_size > 10**7 for file in cache.glob("*/tokens-*/.*partial")):
                run.kill()
                return 0, 0, ""
            time.sleep(0.02)
        for line in run.stdout:
            lines.append(line)
            if "Run: " in line:
                started = time.monotonic() - began
                status = Path(f"/proc/{run.pid}/status").read_text()
                peak = int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 // 10**6
    output = "".join(lines)
    if run.returncode or kill:
        raise SystemExit(f"the run failed, or ended before it was killed:\n{output[-2000:]}")
    return started, peak, re.findall(r'"val_loss":([\d.]+)', output)[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minigpt")
    parser.add_argument("flags", nargs="*", help="more flags for train")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--format", choices=["txt", "jsonl", "json", "csv", "parquet"], default="txt")
    parser.add_argument("--alpaca", action="store_true", help="make the json records conversations")
    args = parser.parse_intermixed_args()
    for megabytes in args.megabytes:
        with tempfile.TemporaryDirectory() as folder:
            data, cache = Path(folder, f"corpus.{args.format}"), Path(folder, "cache")
            write_corpus(data, megabytes, args.alpaca)
            command = [args.minigpt, "train", "--data", str(data), "--out", f"{folder}/run", "--overwrite", "--json"]
            command += ["--config", "tiny", "--steps", "20", "--set", "eval_every=0", *args.flags]
            first, memory, loss = train(command, cache)
            size = sum(file.stat().st_size for file in cache.glob("*/*/entry")) // 10**6
            second, second_memory, second_loss = train(command, cache)
            print(f"{megabytes} MB: prepared in {first:.1f} s with {memory} MB of memory, into {size} MB of cache;")
            print(f"  started again in {second:.2f} s with {second_memory} MB; same loss: {second_loss == loss}")
            if megabytes == args.megabytes[0]:
                shutil.rmtree(cache)
                train(command, cache, kill=True)
                same = train(command, cache)[2] == loss
                print(f"  after kill -9: same loss: {same}; leftovers: {len(list(cache.glob('*/*/.*partial')))}")


if __name__ == "__main__":
    main()
