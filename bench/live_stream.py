"""Sends a steady stream of corrections with `wrk`, and keeps the ledger in step with it.

Corrections are numbered, and a number gives the trade and the vector. The trades come in a random
order with no repeat within a lap, so the order in which the server commits them does not matter.
"""

import json
import logging
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

import cellcube_driver
from contender import BenchmarkError
from live_client import ROWS_ROUTE
from live_ledger import CSV_HEADER, Correction, csv_vector
from live_trades import Trades

CORRECTIONS_PER_SEC = 1000
CONNECTIONS = 128  # Enough to keep the rate while an answer takes up to 128 ms.
LAP_TRADES = 100_000  # At most, since wrk reads them all each time it starts.
VECTORS = 256
DRAIN_SECS = 120
SCRIPT = Path(__file__).with_suffix(".lua")


@dataclass(frozen=True)
class Flow:
    """One spell of the stream. Its window runs from its start to the order to stop."""

    sent: int
    errors: int  # Answers other than a 200 that changed one trade.
    window_corrections: int  # Acknowledged within it, so the rate is never overstated.
    window_ms: float


def rate_per_sec(flows: list[Flow]) -> float:
    return 1000 * sum(f.window_corrections for f in flows) / sum(f.window_ms for f in flows)


class Stream:
    def __init__(
        self, trades: Trades, spared_desk: str = "", per_sec: int = CORRECTIONS_PER_SEC
    ) -> None:
        self._per_sec = per_sec
        self.flows: list[Flow] = []
        self._trades = trades
        ledger = trades.ledger
        eligible = np.flatnonzero(ledger.desks != spared_desk)
        self._lap: list[int] = ledger.rng.permutation(eligible)[:LAP_TRADES].tolist()
        self._vectors = [ledger.new_vector() for _ in range(VECTORS)]
        folder = Path(mkdtemp(dir=trades.folder))
        self._stop_file = folder / "stop"
        self._files = folder / "trades.csv", folder / "vectors.csv"
        lines = map(ledger.csv_attributes, self._lap), map(csv_vector, self._vectors)
        for file, its_lines in zip(self._files, lines, strict=True):
            file.write_text("".join(f"{line}\n" for line in its_lines))

    @contextmanager
    def flowing(self) -> Iterator[None]:
        """Runs the stream during the block. Afterwards the ledger and the server agree again."""
        first = sum(flow.sent for flow in self.flows)
        self._stop_file.unlink(missing_ok=True)
        pipe = subprocess.PIPE
        with subprocess.Popen(self._command(first), stdout=pipe, stderr=pipe, text=True) as wrk:
            try:
                assert wrk.stdout is not None
                if "flowing\n" not in wrk.stdout:
                    raise BenchmarkError(f"wrk got no answer:\n{wrk.communicate()[1]}")
                yield
                self._stop_file.touch()
                output, first_error = wrk.communicate(timeout=DRAIN_SECS)
            except subprocess.TimeoutExpired:
                raise BenchmarkError(f"corrections were unanswered after {DRAIN_SECS} s") from None
            finally:
                wrk.kill()
        last_line = output.rstrip().rpartition("\n")[2]
        if wrk.returncode != 0 or not last_line.startswith("{"):
            raise BenchmarkError(f"wrk ended before the stream did:\n{output}{first_error}")
        flow = Flow(**json.loads(last_line))
        self.flows.append(flow)
        latest = {c.position: c for c in map(self._correction, range(first, first + flow.sent))}
        for correction in latest.values():
            self._trades.ledger.apply(correction)
        if flow.errors:
            logging.warning("%d corrections failed, the first with %s", flow.errors, first_error)
            self._send_again(list(latest.values()), flow.errors)

    def _command(self, first: int) -> list[str]:
        secs = cellcube_driver.PATIENCE_SECS
        command = ["wrk", "--threads=1", f"--connections={CONNECTIONS}", f"--duration={secs}s"]
        command += [f"--script={SCRIPT}"]
        command += [f"http://{cellcube_driver.HOST}:{self._trades.server.port}{ROWS_ROUTE}", "--"]
        arguments = (CSV_HEADER, *self._files, first, self._per_sec, self._stop_file)
        return [*command, *map(str, arguments)]

    def _correction(self, number: int) -> Correction:
        lap, place = divmod(number, len(self._lap))
        return Correction(self._lap[place], self._vectors[(place + lap) % VECTORS])

    def _send_again(self, corrections: list[Correction], errors: int) -> None:
        """wrk does not say which failed, so this sends them all, and only those may change."""
        with self._trades.connect() as client:
            changed = client.correct(self._trades.ledger.csv(corrections))
        if changed > errors:
            raise BenchmarkError(f"{changed} corrections were missing, but only {errors} failed")
