"""Runs the `placing` binary, which times the allocators with no server around them."""

import json
import logging
import os
import subprocess

from contender import BenchmarkError
from options import Options

TOUCHED = "touched"
KINDS = {
    TOUCHED: "already touched",
    "fresh_huge": "fresh, with huge pages",
    "fresh_small": "fresh, without huge pages",
}
THREADS = (1, 2)

# GB/s, by the kind of memory and then by the number of threads.
Rates = dict[str, dict[int, float]]


def run(options: Options) -> Rates:
    logging.info("placing vectors")
    os.sync()  # Or writing back the earlier parts' files would take a core.
    done = subprocess.run([options.placing_binary], capture_output=True, text=True)
    if done.returncode != 0:
        raise BenchmarkError(f"`placing` ended with code {done.returncode}:\n{done.stderr}")
    try:
        printed = json.loads(done.stdout)
        return {kind: {n: float(printed[kind][str(n)]) for n in THREADS} for kind in KINDS}
    except (ValueError, KeyError, TypeError) as error:
        raise BenchmarkError(f"`placing` did not print its rates, but:\n{done.stdout}") from error


def gain(rates: Rates, kind: str) -> float:
    """Returns the rate of two threads, as a multiple of that of one."""
    return rates[kind][2] / rates[kind][1]
