"""Times durable puts over HTTP, driven by `wrk`, in turn with bare SQLite's inserts.

Both start empty in one folder, and grow from round to round.
"""

import json
import os
import random
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import cellcube_driver
import cells_sqlite
import processes
from cells_workload import COLUMN, REF_KEY, full_bodies
from contender import BenchmarkError
from lean_http import Connection
from options import Options
from timing import Entrant, Timing, alternate, fastest_form

CONNECTIONS = 64
SAMPLE_SIZE = 200
WARM_UP_SECS = 1
FORM_SECS = 0.3
SCRIPT = Path(__file__).with_suffix(".lua")


def run(options: Options, folder: Path) -> dict[str, Timing]:
    """Returns the milliseconds for each put, which is the inverse of the rate, by contender."""
    bodies = full_bodies(options.seed)
    with ExitStack() as running:
        server = cellcube_driver.Server(options.cellcube_binary, folder / "puts.store")
        running.callback(server.close)
        wrk = Wrk(server.port, bodies, folder, options.seed)
        inserters = {}
        for number, form in enumerate(cells_sqlite.FORMS):
            database = folder / f"bare-{number}.sqlite"
            inserters[form] = cells_sqlite.Inserter(database, form, bodies, options.seed)
            running.callback(inserters[form].close)

        def when_idle(work: Callable[[int], float]) -> float:
            processes.wait_until_idle([server.pid])
            os.sync()  # Or these commits would wait for what the other contender left unwritten.
            return work(options.write_secs)

        trials = {form: partial(inserter.run, FORM_SECS) for form, inserter in inserters.items()}
        best = fastest_form("sqlite, insert", trials).form
        wrk.run(WARM_UP_SECS)
        entrants = {
            "cellcube": Entrant(f"`wrk`, {CONNECTIONS} connections", partial(when_idle, wrk.run)),
            "sqlite": Entrant(best, partial(when_idle, inserters[best].run)),
        }
        return alternate(entrants, options.write_rounds, "puts")


class Wrk:
    def __init__(self, port: int, bodies: list[str], folder: Path, seed: int) -> None:
        self._port = port
        self._bodies = bodies
        self._rng = random.Random(seed)
        self._file = folder / "bodies.jsonl"
        self._file.write_text("".join(f"{body}\n" for body in bodies))

    def run(self, secs: int) -> float:
        """Puts for `secs`, and returns the milliseconds for each put."""
        command = ["wrk", "--threads=1", f"--connections={CONNECTIONS}", f"--duration={secs}s"]
        command += [f"--timeout={secs + 1}s", f"--script={SCRIPT}"]
        command += [f"http://{cellcube_driver.HOST}:{self._port}", "--", str(self._file)]
        command += [str(self._rng.getrandbits(48)), f"/{COLUMN}/{REF_KEY}"]
        done = subprocess.run(command, capture_output=True, text=True)
        output, _, last_line = done.stdout.rstrip().rpartition("\n")
        if done.returncode != 0 or not last_line.startswith("{"):
            raise BenchmarkError(f"wrk failed:\n{done.stdout}{done.stderr}")
        totals = json.loads(last_line)
        created: int = totals["created"]
        if created != totals["answered"] or totals["socket_errors"]:
            raise BenchmarkError(f"cellcube did not answer every put with a 201:\n{output}")

        # wrk does not say which puts were still unanswered when it stopped, so leave out the last.
        sample = [(key, line) for number, key, line in totals["sample"] if number < 0.9 * created]
        if not sample:
            raise BenchmarkError(f"cellcube answered only {created} puts in {secs} s")
        self._check_stored(self._rng.sample(sample, min(len(sample), SAMPLE_SIZE)))
        return float(totals["duration_us"]) / 1000 / created

    def _check_stored(self, sample: list[tuple[str, int]]) -> None:
        with closing(Connection(self._port)) as connection:
            for row_key, line in sample:
                body = connection.get(f"/v1/cells/{row_key}/{COLUMN}")["body"]
                if body != json.loads(self._bodies[line]):
                    raise BenchmarkError(f"{row_key} holds {body} instead of {self._bodies[line]}")
