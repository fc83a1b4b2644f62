"""Times a webhook trigger under a steady rate of puts, from sending a put to its cell's arrival.

One event loop sends the puts and is the webhook, so both ends read one clock. A put leaves on
schedule whether or not earlier ones have been answered, so a stall counts for every put it delays.
"""

import asyncio
import json
import logging
import os
import random
import secrets
import socket
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cellcube_driver
from cells_workload import COLUMN, REF_KEY, full_bodies, random_row_key
from contender import BenchmarkError
from lean_http import END_OF_HEAD, body_bytes, request, status
from options import Options
from timing import percentile

PUTS_PER_SEC = 1000
CONNECTIONS = 64
WARM_UP_SECS = 1
PATIENCE_SECS = 60
SECRET_VARIABLE = "BENCH_WEBHOOK_SECRET"
ACCEPTED = b"HTTP/1.1 200 OK\r\nContent-Length: 0" + END_OF_HEAD

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class Round:
    puts_per_sec: float
    latencies_ms: list[float]

    def percentile_ms(self, percent: int) -> float:
        return percentile(self.latencies_ms, percent)


def run(options: Options, folder: Path) -> list[Round]:
    store = folder / "trigger.store"
    with socket.create_server((cellcube_driver.HOST, 0)) as listener:
        model = (
            f'[triggers.timed]\ncolumns = ["{COLUMN}"]\nsecret_env = "{SECRET_VARIABLE}"\n'
            f'webhook = "http://{cellcube_driver.HOST}:{listener.getsockname()[1]}/cells"\n'
        )
        cellcube_driver.apply(options.cellcube_binary, store, model)
        secret = {SECRET_VARIABLE: secrets.token_hex()}
        with closing(
            cellcube_driver.Server(options.cellcube_binary, store, environment=secret)
        ) as server:
            os.sync()
            return asyncio.run(_time_rounds(options, server.port, listener))


class Webhook:
    def __init__(self) -> None:
        # By row key: when its cell first came, and the body.
        self.arrivals: dict[str, tuple[float, Any]] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The connection lasts until cellcube closes it, or the loop ends.
        ended = (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError)
        with closing(writer), suppress(*ended):
            while True:
                _, body = await _read_message(reader)
                now = time.perf_counter()
                writer.write(ACCEPTED)
                for cell in json.loads(body)["cells"]:
                    self.arrivals.setdefault(cell["row_key"], (now, cell["body"]))

    async def wait_for(self, row_keys: set[str]) -> None:
        deadline = time.monotonic() + PATIENCE_SECS
        while missing := len(row_keys - self.arrivals.keys()):
            if time.monotonic() > deadline:
                raise BenchmarkError(
                    f"{missing} of {len(row_keys)} cells never reached the webhook"
                )
            await asyncio.sleep(0.1)


async def _time_rounds(options: Options, port: int, listener: socket.socket) -> list[Round]:
    rng, bodies = random.Random(options.seed), full_bodies(options.seed)
    webhook = Webhook()
    receiver = await asyncio.start_server(webhook.serve, sock=listener)

    async def one_round(secs: int) -> Round:
        puts = {random_row_key(rng): rng.choice(bodies) for _ in range(secs * PUTS_PER_SEC)}
        webhook.arrivals.clear()
        sent = await _put_steadily(port, puts)
        puts_per_sec = len(puts) / (time.perf_counter() - min(sent.values()))
        await webhook.wait_for(set(puts))
        for row_key, body in puts.items():
            if (found := webhook.arrivals[row_key][1]) != json.loads(body):
                raise BenchmarkError(f"the webhook got {found} instead of {body}")
        return Round(puts_per_sec, [(webhook.arrivals[key][0] - sent[key]) * 1000 for key in puts])

    with closing(receiver):
        await one_round(WARM_UP_SECS)
        rounds = []
        for number in range(options.write_rounds):
            logging.info("trigger: round %d of %d", number + 1, options.write_rounds)
            rounds.append(await one_round(options.write_secs))
        return rounds


async def _put_steadily(port: int, puts: dict[str, str]) -> dict[str, float]:
    """Returns when each put was sent, or began to wait for a connection, once all are answered."""
    waiting: asyncio.Queue[bytes | None] = asyncio.Queue()
    sent: dict[str, float] = {}

    async def pace() -> None:
        start = time.perf_counter()
        for number, (row_key, body) in enumerate(puts.items()):
            if (early_secs := start + number / PUTS_PER_SEC - time.perf_counter()) > 0:
                await asyncio.sleep(early_secs)
            waiting.put_nowait(request("PUT", f"/v1/cells/{row_key}/{COLUMN}/{REF_KEY}", body))
            sent[row_key] = time.perf_counter()
        for _ in range(CONNECTIONS):
            waiting.put_nowait(None)

    async def send(stream: Stream) -> None:
        reader, writer = stream
        with closing(writer):
            while message := await waiting.get():
                writer.write(message)
                head, body = await _read_message(reader)
                if status(head) != 201:
                    raise BenchmarkError(f"cellcube answered a put with {status(head)}: {body!r}")

    streams = [
        await asyncio.open_connection(cellcube_driver.HOST, port) for _ in range(CONNECTIONS)
    ]
    try:
        async with asyncio.timeout(len(puts) / PUTS_PER_SEC + PATIENCE_SECS):
            await asyncio.gather(pace(), *map(send, streams))
    except (asyncio.IncompleteReadError, TimeoutError) as error:
        raise BenchmarkError(f"cellcube did not answer a put: {error!r}") from error
    return sent


async def _read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    head = await reader.readuntil(END_OF_HEAD)
    return head, await reader.readexactly(body_bytes(head))
