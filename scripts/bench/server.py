"""Measure `minigpt serve` and `llama-server` in turns, with `minigpt bench serve` as the client of both.

Usage: python scripts/bench/server.py MINIGPT MODEL [--weights TYPE] [--llama SERVER GGUF] [--clients 1 8 32]

Each server is started anew for each measurement, so that only one runs at a time.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator

TOKENS = 128


@contextlib.contextmanager
def serving(command: list[str]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(
        [*command, "--port", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while not healthy(url):
                if server.poll() is not None:
                    raise SystemExit(f"this did not start: {' '.join(command)}")
                time.sleep(0.05)
            yield url
        finally:
            server.terminate()


def healthy(url: str) -> bool:
    try:
        urllib.request.urlopen(url + "/health").close()
    except OSError:
        return False
    return True


def measure(minigpt: str, server: list[str], clients: int, requests: int) -> dict[str, float]:
    with serving(server) as url:
        bench = [minigpt, "bench", "serve", "--json", "--url", url, "--concurrency", str(clients)]
        warm_up = ["--requests", str(clients), "--prompt-tokens", "2", "-n", "4"]
        subprocess.run([*bench, *warm_up], check=True, capture_output=True)
        bench += ["--requests", str(max(requests * clients, 2)), "-n", str(TOKENS), "--prompt-tokens", str(TOKENS)]
        result: dict[str, float] = json.loads(subprocess.check_output(bench, stderr=subprocess.DEVNULL))
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minigpt")
    parser.add_argument("model")
    parser.add_argument("--weights", default="auto")
    parser.add_argument("--llama", nargs=2, metavar=("SERVER", "GGUF"))
    parser.add_argument("--clients", nargs="+", type=int, default=[1, 8, 32])
    parser.add_argument("--requests", type=int, default=1, help="for each client")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    for clients in args.clients:
        servers = {"minigpt": [args.minigpt, "serve", "-m", args.model, "--weights", args.weights]}
        if args.llama:
            threads, context = len(os.sched_getaffinity(0)), 3 * TOKENS * clients
            flags = f"-t {threads} -np {clients} -c {context} -fa on --cache-ram 0"
            servers["llama-server"] = [args.llama[0], "-m", args.llama[1], *flags.split()]
        results: dict[str, list[dict[str, float]]] = {name: [] for name in servers}
        for _ in range(args.rounds):
            for name, command in servers.items():
                results[name].append(measure(args.minigpt, command, clients, args.requests))
        for name, runs in results.items():
            numbers = [key for key, value in runs[0].items() if isinstance(value, float)]
            medians = {key: round(statistics.median(run[key] for run in runs), 3) for key in numbers}
            print(clients, name, medians, flush=True)


if __name__ == "__main__":
    main()
