"""Starts the server, and talks to it with the standard library alone."""

from __future__ import annotations

import base64
import http.client
import json
import os
import subprocess
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


class Connection:
    """One connection that is kept open."""

    def __init__(self, address: str) -> None:
        self._http = http.client.HTTPConnection(address, timeout=600)

    def post(self, texts: Sequence[str]) -> bytes:
        body = json.dumps({"input": texts, "encoding_format": "base64"})
        self._http.request("POST", "/v1/embeddings", body.encode())
        response = self._http.getresponse()
        answer = response.read()
        if response.status != 200:
            raise RuntimeError(f"status {response.status}: {answer!r}")
        return answer

    def embed(self, texts: Sequence[str]) -> list[array[float]]:
        data = json.loads(self.post(texts))["data"]
        return [array("f", base64.b64decode(entry["embedding"])) for entry in data]

    def metric(self, name: str) -> float:
        self._http.request("GET", "/metrics")
        lines = self._http.getresponse().read().decode().splitlines()
        values = dict(line.rsplit(" ", 1) for line in lines)
        return float(values[f"embeddings_{name}"])


class Server:
    def __init__(self, pid: int, address: str) -> None:
        self._process = Path(f"/proc/{pid}")
        self.address = address

    def connect(self) -> Connection:
        return Connection(self.address)

    def cpu_seconds(self) -> float:
        fields = (self._process / "stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self) -> int:
        pages = (self._process / "statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def serving(program: str, *flags: str) -> Iterator[Server]:
    """Runs the server on a free port of loopback, and requires that it stops cleanly."""
    command = [program, "--listen", "127.0.0.1:0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            _, found, address = process.stdout.readline().partition("listening on http://")
            if not found:
                raise RuntimeError(f"{command} did not start")
            yield Server(process.pid, address.strip())
            process.terminate()
            if process.wait(60) != 0:
                raise RuntimeError(f"the server ended with status {process.returncode}")
        finally:
            process.kill()
