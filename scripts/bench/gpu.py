"""Time training on a GPU beside PyTorch, and generation beside llama.cpp, on the same work.

Usage: python scripts/bench/gpu.py --minigpt ./minigpt-gpu [--llama-bin DIR --gguf FILE] [WORK...]

DIR has llama-bench and llama-batched-bench from a CUDA build, and FILE is Llama-3.2-1B's shape in BF16.
minigpt's times include sampling, which llama.cpp's leave out.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch_peer import Peer, Shape

SHAPES = {
    "nanogpt-gpu": Shape(layers=6, heads=6, width=384, context=256, batch=64, steps=50, dropout=0.2),
    "gpt2-124m": Shape(layers=12, heads=12, width=768, context=1024, batch=32, steps=15, vocabulary=50304, bias=True),
}
COMPILE_MODES = ["default", "reduce-overhead"]  # the second replays CUDA graphs
NEW_TOKENS = 128


def llama_shape(kind: str, *sizes: int, **more: Any) -> dict[str, Any]:
    keys = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim"
    config = {"model_type": kind, "tie_word_embeddings": True, "dtype": "bfloat16", "max_position_embeddings": 40960}
    return config | dict(zip(keys.split(), sizes, strict=True)) | more


MODELS = {
    "Llama-3.2-1B": llama_shape("llama", 128256, 2048, 8192, 16, 32, 8, 64),
    "SmolLM2-135M": llama_shape("llama", 49152, 576, 1536, 30, 9, 3, 64),
    "Qwen3-0.6B": llama_shape("qwen3", 151936, 1024, 3072, 28, 16, 8, 128),
    "Gemma-3-1B": llama_shape("gemma3_text", 262144, 1152, 6912, 26, 4, 1, 256, sliding_window=512),
    "GPT-2": {"model_type": "gpt2", "vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12},
}
# Prompt tokens and batch, for the model that llama.cpp runs too.
COMPARED = [(512, 1), (8192, 1), (32768, 1), (128, 8), (128, 16), (128, 64)]
# Model, weights, prompt tokens and batch.
OTHERS = [
    ("Llama-3.2-1B", "int8", 512, 1),
    ("Llama-3.2-1B", "int4", 512, 1),
    ("Llama-3.2-1B", "int4", 128, 8),
    ("SmolLM2-135M", "auto", 512, 1),
    ("GPT-2", "auto", 512, 1),
    ("GPT-2", "bf16", 512, 1),
    ("Qwen3-0.6B", "auto", 2048, 1),
    ("Gemma-3-1B", "auto", 2048, 1),
]


def run_minigpt(binary: str, *arguments: object) -> dict[str, float]:
    command = [binary, "bench", *map(str, arguments), "--json", "--device", "cuda"]
    report: dict[str, float] = json.loads(subprocess.check_output(command))
    return report


def compare_training(binary: str, preset: str, compiled: bool) -> None:
    shape = SHAPES[preset]

    def show(name: str, milliseconds: float, memory: float) -> None:
        rate = 1000 * shape.batch * shape.context / milliseconds
        print(
            f"{preset}, {name}: {milliseconds:.2f} ms a step, {rate:,.0f} tokens/s, {memory / 1e9:.1f} GB", flush=True
        )

    # What this process holds on the card is not minigpt's.
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    ours = run_minigpt(binary, "train", "--config", preset, "--steps", shape.steps)
    name = f"minigpt ({ours['arithmetic_share']:.0%} of the card's arithmetic)"
    show(name, ours["step_milliseconds"], ours["gpu_bytes"] - (total - free))

    peer = Peer(shape, "tanh", "cuda")
    for mode in [None, *COMPILE_MODES] if compiled else [None]:
        if mode:
            torch.compiler.reset()
            peer.compile(mode=mode)
        torch.cuda.reset_peak_memory_stats()
        name = f"torch.compile ({mode})" if mode else "PyTorch eager"
        show(name, peer.median_milliseconds(shape.steps), torch.cuda.max_memory_allocated())


def show_rates(name: str, prompt: float, decoding: float) -> None:
    print(f"{name}: reads {prompt:,.0f} tokens/s, decodes {decoding:,.0f}", flush=True)


def time_generation(binary: str, model: str, weights: str, prompt: int, batch: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(MODELS[model]))
        lengths = ["--prompt-tokens", prompt, "-n", NEW_TOKENS, "--batch", batch]
        ours = run_minigpt(binary, "generate", "-m", folder, "--random-weights", "--weights", weights, *lengths)
    name = f"{model} {weights}, {batch} x {prompt} tokens, minigpt ({ours['bandwidth_share']:.0%} of the bandwidth)"
    show_rates(name, ours["prefill_tokens_per_second"], ours["decode_tokens_per_second"])


def time_llama(folder: Path, gguf: str) -> None:
    def run(program: str, *arguments: object) -> list[Any]:
        # Its default of 512 tokens a pass reads prompts more slowly.
        command = [folder / program, "-m", gguf, "-ngl", 99, "-fa", "on", "-ub", 2048, *arguments]
        lines = subprocess.check_output(list(map(str, command)), text=True, stderr=subprocess.DEVNULL).splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    prompts = [prompt for prompt, batch in COMPARED if batch == 1]
    listed, flags = ",".join(map(str, prompts)), ["-r", 2, "-o", "jsonl"]
    reading = run("llama-bench", "-p", listed, "-n", 0, *flags)
    decoding = run("llama-bench", "-p", 0, "-n", NEW_TOKENS, "-d", listed, *flags)
    for prompt, read, decoded in zip(prompts, reading, decoding, strict=True):
        show_rates(f"1 x {prompt} tokens, llama.cpp", max(read["samples_ts"]), max(decoded["samples_ts"]))
    # The first of each pair warms up.
    batches = ",".join(f"{batch},{batch}" for _, batch in COMPARED if batch > 1)
    flags = ["-c", 16384, "-npp", 128, "-ntg", NEW_TOKENS, "-npl", batches, "--output-format", "jsonl"]
    for result in run("llama-batched-bench", *flags)[1::2]:
        show_rates(f"{result['pl']} x {result['pp']} tokens, llama.cpp", result["speed_pp"], result["speed_tg"])


def compare_decoding(args: argparse.Namespace) -> None:
    for prompt, batch in COMPARED:
        time_generation(args.minigpt, "Llama-3.2-1B", "auto", prompt, batch)
    for other in OTHERS:
        time_generation(args.minigpt, *other)
    if args.llama_bin:
        time_llama(args.llama_bin, args.gguf)


def main() -> None:
    everything = [*SHAPES, "decode"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minigpt", default="./minigpt-gpu")
    parser.add_argument("--llama-bin", type=Path, help="without it, llama.cpp is left out")
    parser.add_argument("--gguf")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(everything)} (default: all)")
    args = parser.parse_args()
    if unknown := set(args.work) - set(everything):
        parser.error(f"there is no work called {unknown.pop()}")
    if bool(args.llama_bin) != bool(args.gguf):
        parser.error("--llama-bin and --gguf go together")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for work in args.work or everything:
        if work == "decode":
            compare_decoding(args)
        else:
            compare_training(args.minigpt, work, not args.no_compile)


if __name__ == "__main__":
    main()
