"""Times the server with random weights, beside eager PyTorch if that is installed.

The server's times include HTTP on loopback, and tokenizing. PyTorch's are of its forward pass and
its two copies. The embeddings must agree with PyTorch's, or else with the server's own on the CPU.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from random_model import SPECIAL, Sizes, text_of, write
from server import Server, serving

TOLERANCE = 1e-4
# Enough that the server always has a next batch.
CLIENTS = 4


def median_time(work: Callable[[], object], seconds: float) -> float:
    work()
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_for_each(server: Server, texts: Sequence[str], seconds: float) -> float:
    """Returns the time for each request, while several clients send them."""

    def client(end: float) -> int:
        connection, count = server.connect(), 0
        while count == 0 or time.perf_counter() < end:
            connection.post(texts)
            count += 1
        return count

    with ThreadPoolExecutor(CLIENTS) as pool:
        start = time.perf_counter()
        requests = sum(pool.map(client, [start + seconds] * CLIENTS))
        return (time.perf_counter() - start) / requests


def require_close(actual: Iterable[Sequence[float]], expected: Iterable[Sequence[float]]) -> float:
    rows = zip(actual, expected, strict=True)
    errors = [abs(a - b) for row in rows for a, b in zip(*row, strict=True)]
    if not all(error <= TOLERANCE for error in errors):
        raise SystemExit(f"the embeddings differ by up to {max(errors)}, or are not numbers")
    return max(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the server's executable")
    parser.add_argument("--tiny", action="store_true", help="only show that it all works")
    arguments = parser.parse_args()
    sizes, shapes, seconds = Sizes(), [(1, 16), (1, 128), (64, 32), (64, 128)], 2.0
    flags = ["--batch-tokens", "64"] if arguments.tiny else []
    if arguments.tiny:
        sizes, shapes, seconds = Sizes(100, 16, 32, 2, 1, 32), [(1, 16), (3, 20)], 0.01

    # Both sides get one GPU.
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    with tempfile.TemporaryDirectory() as folder:
        tensors, peer, rng = write(Path(folder), sizes), None, random.Random(0)
        if importlib.util.find_spec("torch"):
            from torch_encoder import Encoder

            peer = Encoder(sizes, tensors)
        print(f"beside {peer.name}" if peer else "PyTorch is not installed, so it is skipped")
        start = partial(serving, arguments.program, "--model", folder)
        with start(*flags) as server, ExitStack() as others:
            reference = server if peer else others.enter_context(start("--host", "1"))
            # The server would quietly take the CPU if it could not open a GPU.
            server.connect().metric('device_up{device="cuda:0"}')
            for count, length in shapes:
                words = range(len(SPECIAL), sizes.words)
                batch = [[1, *rng.choices(words, k=length - 2), 2] for _ in range(count)]
                texts, connection = list(map(text_of, batch)), server.connect()
                embeddings = connection.embed(texts)
                if count == 1:
                    ours = median_time(partial(connection.post, texts), seconds)
                else:
                    ours = time_for_each(server, texts, seconds)
                line = f"{count} x {length} tokens: {ours * 1e3:.3f} ms"
                if peer:
                    run = partial(peer.embed, peer.tokens(batch))
                    error, theirs = (
                        require_close(embeddings, run().tolist()),
                        median_time(run, seconds),
                    )
                    line += f" against {theirs * 1e3:.3f}, a ratio of {ours / theirs:.2f}"
                else:
                    error = require_close(embeddings, reference.connect().embed(texts))
                print(f"{line}; within {error:.1e}", flush=True)


if __name__ == "__main__":
    main()
