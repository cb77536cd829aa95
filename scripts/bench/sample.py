"""Time minigpt's GPU sampling beside FlashInfer's and PyTorch's, on the same rows.

Each is timed as the median replay of a CUDA graph of 64 calls that rotate through the inputs. Without FlashInfer,
its rows are left out. Usage: python scripts/bench/sample.py --minigpt ./minigpt-gpu
"""

import argparse
import functools
import json
import math
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

BATCHES = [1, 8, 64, 256]
CALLS = 64
ROWS = 512
# Vocabulary, noise scale, and the k and p that the rows take in turn.
CASES: list[tuple[int, float, list[int], list[float]]] = [
    (151936, 1, [50], [0.9]),
    (151936, 1, [0], [0.9]),
    (151936, 1, [1000], [0.9]),
    (151936, 1, [100000], [0.9]),
    (151936, 1, [100000, 50, 0, 1000, 1], [0.9, 1, 0.5]),
    (151936, 4, [50], [0.9]),
    (151936, 4, [0], [0.9]),
    (151936, 4, [100000], [0.9]),
    (151936, 0, [50], [0.9]),
    (151936, 0, [0], [0.9]),
    (129280, 1, [50], [1]),
    (129280, 4, [50], [1]),
]

Sampler = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def sorting_sampler(probabilities: torch.Tensor, k: torch.Tensor, p: torch.Tensor) -> torch.Tensor:
    """The rule for a whole batch in PyTorch, with no host round trip."""
    ordered, ids = probabilities.sort(dim=-1, descending=True)
    ordered = ordered * (torch.arange(ordered.shape[1], device="cuda") < k[:, None])
    through = ordered.cumsum(dim=-1)
    ordered = ordered * (through - ordered <= p[:, None] * through[:, -1:])
    return ids.gather(1, (ordered / torch.empty_like(ordered).exponential_()).argmax(dim=-1, keepdim=True))


def flashinfer_sampler(top_k: list[int], top_p: list[float]) -> Sampler | None:
    """FlashInfer's call for these settings. A fixed seed lets it be captured."""
    try:
        from flashinfer import sampling
    except ImportError:
        return None
    if top_k == [0]:
        return lambda rows, _, p: sampling.top_p_sampling_from_probs(rows, p, seed=1, offset=0)
    if top_p == [1]:
        return lambda rows, _, __: sampling.top_k_sampling_from_probs(rows, top_k[0], seed=1, offset=0)
    return lambda rows, k, p: sampling.top_k_top_p_sampling_from_probs(rows, k, p, seed=1, offset=0)


def microseconds(sample: Sampler, rows: torch.Tensor, batch: int, top_k: list[int], top_p: list[float]) -> float:
    vocabulary = rows.shape[1]
    k = torch.tensor([top_k[i % len(top_k)] or vocabulary for i in range(batch)], dtype=torch.int32, device="cuda")
    p = torch.tensor([top_p[i % len(top_p)] for i in range(batch)], dtype=torch.float32, device="cuda")
    buffers = rows.split(batch)[: min(max(math.ceil(200e6 / (4 * batch * vocabulary)), 2), CALLS)]
    sample(buffers[0], k, p)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in range(CALLS):
            sample(buffers[call % len(buffers)], k, p)
    times = []
    for _ in range(4):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(float(start.elapsed_time(end)) * 1000 / CALLS)
    return statistics.median(times[1:])


@functools.lru_cache(maxsize=1)
def make_rows(vocabulary: int, scale: float, path: Path) -> torch.Tensor:
    torch.manual_seed(0)
    rows = (scale * torch.randn(ROWS, vocabulary, device="cuda")).softmax(dim=-1)
    rows.cpu().numpy().tofile(path)
    return rows


def listed(values: Sequence[float]) -> str:
    return ",".join(map(str, values))


def show(name: str, times: list[float]) -> None:
    print(f"  {name:<12}" + "".join(f"{time:10.1f}" for time in times), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minigpt", default="./minigpt-gpu")
    minigpt = parser.parse_args().minigpt
    print(f"{torch.cuda.get_device_name()}: microseconds a call at batch {BATCHES}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.f32"
        for vocabulary, scale, top_k, top_p in CASES:
            print(f"vocabulary {vocabulary}, scale {scale}, k {top_k}, p {top_p}")
            rows = make_rows(vocabulary, scale, path)
            command = [minigpt, "bench", "sample", "--json", f"--input={path}", f"--vocab={vocabulary}"]
            command += [f"--batch={listed(BATCHES)}", f"--top-k={listed(top_k)}", f"--top-p={listed(top_p)}"]
            output = subprocess.check_output(command, text=True)
            ours = [json.loads(line) for line in output.splitlines()]
            show("floor", [result["floor_microseconds"] for result in ours])
            show("minigpt", [result["microseconds"] for result in ours])
            peers = {"FlashInfer": flashinfer_sampler(top_k, top_p)}
            if top_k == [50] and scale == 1:  # sorting costs the same whatever the rows hold
                peers["PyTorch"] = sorting_sampler
            for name, sample in peers.items():
                if sample:
                    show(name, [microseconds(sample, rows, batch, top_k, top_p) for batch in BATCHES])


if __name__ == "__main__":
    main()
