"""Time encoding against tiktoken, and training a vocabulary against tokenizers, on prose and code from this machine.

Usage: python scripts/bench/tokenizer.py --minigpt ./minigpt --gpt2 DIR [FOLDER ...]

The text is up to half prose and the rest code. No paragraph comes twice, and generated files are left out.
"""

import argparse
import gzip
import json
import os
import random
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np
import tiktoken
import tokenizers
from tiktoken_ext.openai_public import r50k_pat_str  # type: ignore[import-untyped]

PROSE = {".md", ".rst", ".txt", ".pod", ".adoc"}
CODE = {".go", ".py"}
LEFT_OUT = {"testdata", "site-packages", "node_modules", ".git"}
LISTS = ("changelog", "go1.")  # of commits, and of Go's API: not prose
LARGEST_FILE = 1_000_000
END_OF_TEXT = "<|endoftext|>"
VOCABULARY = 32000


def default_folders() -> list[Path]:
    go = subprocess.check_output(["go", "env", "GOROOT"], text=True).strip()
    return [Path(go), Path(sysconfig.get_path("stdlib")), Path("/usr/share/doc"), Path("/usr/share/perl")]


def list_files(folders: list[Path]) -> list[Path]:
    files: list[Path] = []
    for folder in folders:
        for parent, children, names in os.walk(folder):
            children[:] = set(children) - LEFT_OUT
            files += (Path(parent, name) for name in names if not name.lower().startswith(LISTS))
    files.sort()
    random.Random(1).shuffle(files)
    return files


def read_written_text(path: Path) -> str:
    """The file's text, or nothing if it is unreadable, huge or generated."""
    try:
        with gzip.open(path, "rt", encoding="utf-8") if path.suffix == ".gz" else path.open(encoding="utf-8") as file:
            text = file.read(LARGEST_FILE)
    except (OSError, EOFError, UnicodeDecodeError):
        return ""
    unfit = len(text) == LARGEST_FILE or "DO NOT EDIT" in text[:2000] or END_OF_TEXT in text or "\0" in text
    return "" if unfit else text


def gather(folders: list[Path], wanted: int) -> list[str]:
    files = list_files(folders)
    documents: list[str] = []
    seen: set[str] = set()
    size = 0
    for kind, suffixes, limit in (("prose", PROSE, wanted // 2), ("code", CODE, wanted)):
        size_before, count_before = size, len(documents)
        for path in files:
            if size >= limit:
                break
            if os.path.splitext(path.name.removesuffix(".gz"))[1] in suffixes:
                paragraphs = [p for p in dict.fromkeys(read_written_text(path).split("\n\n")) if p and p not in seen]
                if paragraphs:
                    seen.update(paragraphs)
                    documents.append("\n\n".join(paragraphs) + "\n")
                    size += len(documents[-1].encode())
        print(f"{kind}: {(size - size_before) / 1e6:.1f} MB from {len(documents) - count_before:,} files", flush=True)
    if size < wanted:
        sys.exit(f"these folders hold only {size / 1e6:.1f} MB of unrepeated text; name more, or lower --megabytes")
    return documents


def tiktoken_encoding(gpt2: Path) -> tiktoken.Encoding:
    # The file spells a printable byte as itself, and the others in order from U+0100.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    byte_of = {chr(byte): byte for byte in printable}
    byte_of |= {chr(256 + i): byte for i, byte in enumerate(sorted(set(range(256)) - set(printable)))}
    vocabulary = json.loads((gpt2 / "tokenizer.json").read_bytes())["model"]["vocab"]
    ranks = {bytes(map(byte_of.__getitem__, token)): rank for token, rank in vocabulary.items() if token != END_OF_TEXT}
    return tiktoken.Encoding("gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={})


def bench_tokenize(binary: str, model: Path, corpus: Path) -> dict[str, float]:
    command = [binary, "bench", "tokenize", str(corpus), "-m", str(model), "--threads", "1", "--json"]
    report: dict[str, float] = json.loads(subprocess.check_output(command))
    return report


def compare_encoding(binary: str, gpt2: Path, corpus: Path, rounds: int) -> None:
    data = corpus.read_bytes()
    text = data.decode()
    runs = []
    for _ in range(rounds):
        ours = bench_tokenize(binary, gpt2, corpus)["megabytes_per_second"]
        encoding = tiktoken_encoding(gpt2)
        start = time.perf_counter()
        ids = encoding.encode_to_numpy(text, disallowed_special=())  # spares it a list of Python integers
        theirs = len(data) / 1e6 / (time.perf_counter() - start)
        runs.append((ours, theirs, ours / theirs))
    command = [binary, "tokenizer", "encode", "-m", str(gpt2)]
    printed = subprocess.check_output(command, input=data)
    if not np.array_equal(np.fromstring(printed, dtype=np.uint32, sep=" "), ids):
        sys.exit("minigpt and tiktoken gave different ids")
    ours, theirs, ratio = (statistics.median(column) for column in zip(*runs, strict=True))
    print(f"encoding on one thread: minigpt {ours:.1f} MB/s, tiktoken {theirs:.1f} MB/s; median ratio {ratio:.2f}")
    print(f"all {len(ids):,} ids agree", flush=True)


def compare_training(binary: str, documents: list[str], corpus: Path, threads: int) -> None:
    """minigpt's time is its whole process; that of tokenizers is the training call alone."""
    os.environ["GOMAXPROCS"] = os.environ["RAYON_NUM_THREADS"] = str(threads)
    our_folder, their_folder = corpus.parent / "minigpt", corpus.parent / "tokenizers"
    command = [binary, "tokenizer", "train", f"--data={corpus}", f"--vocab-size={VOCABULARY}", f"--out={our_folder}"]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    ours = time.perf_counter() - start

    peer = tokenizers.Tokenizer(tokenizers.models.BPE())
    peer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    peer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=[END_OF_TEXT],
        show_progress=False,
    )
    start = time.perf_counter()
    peer.train_from_iterator(documents, trainer)
    theirs = time.perf_counter() - start
    their_folder.mkdir()
    peer.save(str(their_folder / "tokenizer.json"))

    print(f"training {VOCABULARY:,} tokens on {threads} threads: ratio {theirs / ours:.2f}")
    for folder, seconds in ((our_folder, ours), (their_folder, theirs)):
        report = bench_tokenize(binary, folder, corpus)
        print(f"  {folder.name}: {seconds:.2f} s, {report['bytes'] / report['tokens']:.4f} bytes a token")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minigpt", default="minigpt", help="the binary to time")
    parser.add_argument("--gpt2", type=Path, required=True, help="a folder with GPT-2's tokenizer.json")
    parser.add_argument("--megabytes", type=float, default=50)
    parser.add_argument("--threads", type=int, default=2, help="for training; encoding has one")
    parser.add_argument("--rounds", type=int, default=3, help="of encoding; training runs once")
    parser.add_argument("folders", nargs="*", type=Path, help="default: Go, Python's library, /usr/share/{doc,perl}")
    args = parser.parse_args()
    if min(args.threads, args.rounds, args.megabytes) < 1:
        parser.error("--threads, --rounds and --megabytes must be at least 1")
    if not (args.gpt2 / "tokenizer.json").is_file():
        parser.error(f"{args.gpt2} has no tokenizer.json; scripts/fetch_models.py downloads GPT-2")

    folders = args.folders or default_folders()
    print(f"tiktoken {tiktoken.__version__}, tokenizers {tokenizers.__version__}")
    print(f"text from {', '.join(map(str, folders))}")
    documents = gather(folders, int(args.megabytes * 1e6))
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder) / "corpus.txt"
        corpus.write_bytes("".join(documents).encode())
        compare_encoding(args.minigpt, args.gpt2, corpus, args.rounds)
        compare_training(args.minigpt, documents, corpus, args.threads)


if __name__ == "__main__":
    main()
