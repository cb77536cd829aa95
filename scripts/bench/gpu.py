"""Time training and decoding on a GPU, in minigpt and in PyTorch, on the same work.

Usage: python scripts/bench/gpu.py --minigpt ./minigpt-gpu [nanogpt-gpu] [gpt2-124m] [decode]
"""

import argparse
import json
import subprocess
import tempfile
import time

import torch
from torch_peer import Peer, Shape
from transformers import AutoModelForCausalLM, LlamaConfig

SHAPES = {
    "nanogpt-gpu": Shape(layers=6, heads=6, width=384, context=256, batch=64, steps=50, dropout=0.2),
    "gpt2-124m": Shape(layers=12, heads=12, width=768, context=1024, batch=32, steps=15, vocabulary=50304, bias=True),
}
COMPILE_MODES = ["default", "reduce-overhead"]  # the second replays CUDA graphs
PROMPT_TOKENS, NEW_TOKENS = 128, 128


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


def compare_decoding(binary: str) -> None:
    config = LlamaConfig(  # the shape of Llama-3.2-1B
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
        dtype="bfloat16",
    )
    with torch.device("cuda"):
        peer = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    peer.generation_config.eos_token_id = None

    def peer_seconds(batch: int, count: int) -> float:
        prompts = torch.randint(config.vocab_size, (batch, PROMPT_TOKENS), device="cuda")
        start = time.perf_counter()
        peer.generate(prompts, max_new_tokens=count, do_sample=True, temperature=0.8, top_k=40, top_p=0.95)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        for batch in (1, 64):
            lengths = ["--prompt-tokens", PROMPT_TOKENS, "-n", NEW_TOKENS]
            ours = run_minigpt(binary, "generate", "-m", folder, "--random-weights", "--batch", batch, *lengths)
            peer_seconds(batch, 1 + NEW_TOKENS)  # its attention is slow the first time that it meets each length
            theirs = batch * NEW_TOKENS / (peer_seconds(batch, 1 + NEW_TOKENS) - peer_seconds(batch, 1))
            print(
                f"decoding, batch {batch}: minigpt {ours['decode_tokens_per_second']:,.0f} tokens/s"
                f" ({ours['bandwidth_share']:.0%} of the card's bandwidth), transformers {theirs:,.0f};"
                f" minigpt reads the prompts at {ours['prefill_tokens_per_second']:,.0f}",
                flush=True,
            )


def main() -> None:
    everything = [*SHAPES, "decode"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minigpt", default="./minigpt-gpu")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(everything)} (default: all)")
    args = parser.parse_args()
    if unknown := set(args.work) - set(everything):
        parser.error(f"there is no work called {unknown.pop()}")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for work in args.work or everything:
        if work == "decode":
            compare_decoding(args.minigpt)
        else:
            compare_training(args.minigpt, work, not args.no_compile)


if __name__ == "__main__":
    main()
