"""Compares the server on the CPU with onnxruntime, on the real model.

check  Embeddings alone, batched and split over two devices, through the openai client.
bench  Tokens for each CPU-second.
load   Right answers and resident memory under many connections.
"""

from __future__ import annotations

import argparse
import random
import socket
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import openai
from huggingface_hub import hf_hub_download
from numpy.typing import ArrayLike, NDArray
from tokenizers import Tokenizer

from server import Server, serving

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOLERANCE = 1e-4

WORDS = (
    "the a of and to in is was for on with by river engine quiet morning library measured "
    "unexpectedly kernel harbour recipe electromagnetic seven 1984 bicycle , . ? why because"
).split()

AWKWARD = [
    "Hello",
    " ",
    "Crème brûlée, naïve café; ÅNGSTRÖM!",
    "東京は日本の首都です。 Привет, мир 🙂",
    "\ufeffA byte-order mark,\r\na tab\tand a [SEP] in the text",
    "x" * 300,
    "word " * 254,
]


def sentences(count: int, words: range) -> list[str]:
    rng = random.Random(count)
    return [" ".join(rng.choices(WORDS, k=rng.choice(words))) for _ in range(count)]


class Peer:
    """onnxruntime on one thread, which is its most efficient."""

    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def tokenize(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def run(self, batch: Sequence[list[int]]) -> NDArray[np.float32]:
        ids = np.zeros((len(batch), max(map(len, batch))), np.int64)
        mask = np.zeros_like(ids)
        for row, tokens in enumerate(batch):
            ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (self._session.run(None, inputs)[0] * mask[..., None].astype(np.float32)).sum(1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return np.concatenate([self.run([self.tokenize(text)]) for text in texts])


def require_close(actual: ArrayLike, expected: NDArray[np.float32]) -> float:
    """Returns the largest difference, which must be within the tolerance."""
    np.testing.assert_equal(np.shape(actual), expected.shape)
    error = float(np.abs(np.asarray(actual) - expected).max())
    if not error <= TOLERANCE:
        raise AssertionError(f"the embeddings differ by {error}")
    return error


def check(program: str, peer: Peer) -> None:
    texts = AWKWARD + sentences(25, range(1, 40))
    expected = peer.embed(texts)
    for flags in (["--host", "1"], ["--host", "2", "--tensor-parallel"]):
        with serving(program, *flags, "--watchdog", "600") as server:
            url = f"http://{server.address}/v1"
            create = openai.OpenAI(base_url=url, api_key="none", max_retries=0).embeddings.create
            alone = [create(model=MODEL, input=text).data[0].embedding for text in texts]
            batched = create(model=MODEL, input=texts, encoding_format="float")
            errors = [
                require_close(alone, expected),
                require_close([entry.embedding for entry in batched.data], expected),
            ]
            tokens = sum(len(peer.tokenize(text)) for text in texts)
            np.testing.assert_equal(batched.usage.total_tokens, tokens)
            np.testing.assert_array_less(
                server.connect().metric("batch_inputs_count"), 1.5 * len(texts)
            )
            with np.testing.assert_raises_regex(openai.BadRequestError, "257 tokens"):
                create(model=MODEL, input="word " * 255)
            print(
                f"{' '.join(flags)}: within {errors[0]:.1e} alone, and {errors[1]:.1e} in batches"
            )
    with socket.socket() as stalled, serving(program, "--host", "1", "--timeout", "1") as server:
        # The server must stop at a signal, though this client never ends its request.
        host, port = server.address.split(":")
        stalled.connect((host, int(port)))
        stalled.sendall(b"POST /v1/embeddings HTTP/1.1\r\n")
        server.connect().metric("tokens_total")


def cpu_seconds_for(server: Server, requests: Sequence[Sequence[str]]) -> float:
    connection, start = server.connect(), server.cpu_seconds()
    for texts in requests:
        connection.post(texts)
    return server.cpu_seconds() - start


def bench(program: str, peer: Peer) -> None:
    print("inputs a request, words each: tokens for each CPU-second; medians of 5")
    with serving(program, "--host", "1") as server:
        for count, size, words in (
            (128, 1, range(8, 16)),
            (256, 32, range(8, 40)),
            (64, 8, range(90, 110)),
        ):
            # onnxruntime is given its best case: tokens that are ready, in batches of like length.
            texts = sorted(sentences(count, words), key=lambda text: len(peer.tokenize(text)))
            requests = [texts[at : at + size] for at in range(0, count, size)]
            batches = [[peer.tokenize(text) for text in request] for request in requests]
            tokens = sum(len(ids) for batch in batches for ids in batch)
            ours, theirs = [], []
            for _ in range(5):
                ours.append(tokens / cpu_seconds_for(server, requests))
                start = time.process_time()
                for batch in batches:
                    peer.run(batch)
                theirs.append(tokens / (time.process_time() - start))
            ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
            print(
                f"{size}, {words.start} to {words.stop - 1}: {statistics.median(ours):.0f} against "
                f"{statistics.median(theirs):.0f}, a ratio of {ratios[2]:.2f} "
                f"({ratios[0]:.2f} to {ratios[-1]:.2f})"
            )


def load(program: str, peer: Peer) -> None:
    connections, seconds = 256, 60
    texts = sentences(300, range(1, 40))
    expected = peer.embed(texts)
    with serving(program, "--host", "1") as server, ThreadPoolExecutor(connections) as pool:
        end = time.monotonic() + seconds

        def client(seed: int) -> int:
            rng, connection, answers = random.Random(seed), server.connect(), 0
            while time.monotonic() < end:
                chosen = rng.sample(range(len(texts)), rng.choice([1, 1, 1, 3]))
                require_close(connection.embed([texts[at] for at in chosen]), expected[chosen])
                answers += 1
            return answers

        answers, sizes = pool.map(client, range(connections)), []
        for _ in range(6):
            time.sleep(seconds / 6)
            sizes.append(f"{server.resident_bytes() / 2**20:.1f}")
        print(f"{sum(answers)} right answers on {connections} connections in {seconds} s")
        print(f"resident MiB: {', '.join(sizes)}")


def main() -> None:
    modes = {"check": check, "bench": bench, "load": load}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=modes)
    parser.add_argument("program", help="the server's executable")
    arguments = parser.parse_args()
    modes[arguments.mode](arguments.program, Peer())


if __name__ == "__main__":
    main()
