"""Publishes small rows to NATS at a fixed rate, and watches when a query first counts each."""

import json
import logging
import multiprocessing
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import cellcube_driver
from cellcube_driver import HOST
from contender import BenchmarkError, Expected, Rows
from options import Options
from report import Finding, milliseconds, table, target_row

RATE = 50_000
SECS = 60
BURST = 250  # Messages that are sent together.
TERMS = 997
WITHIN_MS = 1000
POLL_SECS = 0.02
PATIENCE_SECS = 120


def run(options: Options) -> tuple[str, list[list[str]]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(dir=options.work_dir)))
        port, store = stack.enter_context(_nats(folder)), folder / "store"
        feed = f'url = "nats://{HOST}:{port}"\nsubject = "searches"\nreceived = "at"'
        cellcube_driver.apply(options.cellcube_binary, store, f"[feeds.searches]\n{feed}")
        server = stack.enter_context(
            closing(cellcube_driver.Server(options.cellcube_binary, store))
        )
        connection = stack.enter_context(closing(HTTPConnection(HOST, server.port)))
        pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        pool.submit(int).result()

        logging.info("streaming for %s s", SECS)
        start = time.monotonic() + 0.5
        publishing = pool.submit(_publish, port, start)
        waits_ms = _watch(connection, start)
        rate = RATE * SECS / (publishing.result() - start)
        sums = [range(term, RATE * SECS, TERMS) for term in range(TERMS)]
        expected = Expected([(f"term-{at}", len(own), sum(own)) for at, own in enumerate(sums)])
        sql = "SELECT term, count(*), sum(n) FROM searches GROUP BY term"
        expected.check(_ask(connection, sql), "cellcube")

    median, worst = statistics.median(waits_ms), max(waits_ms)
    header = ["stream", "rows a second", "median until a query has a row", "longest"]
    figures = [f"{SECS} s of JSON", f"{rate:,.0f}", milliseconds(median), milliseconds(worst)]
    findings = [
        Finding(f"{rate:,.0f} a second", rate >= RATE),
        Finding(f"at most {milliseconds(worst)} ms", worst <= WITHIN_MS),
    ]
    target = f"{RATE:,} rows a second, each within {WITHIN_MS} ms"
    return table(header, [figures]), [target_row("a stream from NATS", target, findings)]


@contextmanager
def _nats(folder: Path) -> Iterator[int]:
    """With one stream, in files."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    command = ["nats-server", "-js", "-sd", str(folder), "-a", HOST, "-p", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(1000):
                time.sleep(0.01)
                with suppress(ConnectionError), socket.create_connection((HOST, port)) as line:
                    body = b'{"name": "searches"}'
                    line.sendall(b'CONNECT {"verbose": false}\r\nSUB answer 1\r\n')
                    line.sendall(b"PUB $JS.API.STREAM.CREATE.searches answer 20\r\n%b\r\n" % body)
                    next(text for text in line.makefile("rb") if text.startswith(b"MSG"))
                    break
            else:
                raise BenchmarkError("nats-server did not start")
            yield port
        finally:
            process.terminate()


def _publish(port: int, start: float) -> float:
    """Returns the time at which it sent the last."""
    with socket.create_connection((HOST, port)) as line:
        line.sendall(b'CONNECT {"verbose": false}\r\n')
        for first in range(0, RATE * SECS, BURST):
            row = b'{"n":%d,"term":"term-%d","user":%d}'
            rows = (row % (n, n % TERMS, n % 100_003) for n in range(first, first + BURST))
            burst = b"".join(b"PUB searches %d\r\n%b\r\n" % (len(own), own) for own in rows)
            time.sleep(max(0, start + first / RATE - time.monotonic()))
            line.sendall(burst)
        end = time.monotonic()
        line.sendall(b"PING\r\n")
        next(text for text in line.makefile("rb") if text.startswith(b"PONG"))
    return end


def _watch(connection: HTTPConnection, start: float) -> list[float]:
    """For each burst, the milliseconds from when it was due to the first answer with all of it."""
    waits_ms: list[float] = []
    while len(waits_ms) < RATE * SECS // BURST:
        if time.monotonic() > start + SECS + PATIENCE_SECS:
            raise BenchmarkError(f"only {len(waits_ms) * BURST:,} rows of the stream arrived")
        time.sleep(POLL_SECS)
        [[count]] = _ask(connection, "SELECT count(*) FROM searches") or [[0]]
        now = time.monotonic()
        bursts = range(len(waits_ms), count // BURST)
        waits_ms += [(now - start - burst * BURST / RATE) * 1000 for burst in bursts]
    return waits_ms


def _ask(connection: HTTPConnection, sql: str) -> Rows:
    """Gives no rows until the first messages have made the table."""
    connection.request("POST", "/v1/sql?cache=off", sql.encode())
    return list(json.load(connection.getresponse()).get("rows", []))
