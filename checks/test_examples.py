"""Runs the examples against the binary that CELLCUBE_BIN names, and checks what they print."""

import subprocess
import sys
from pathlib import Path

from harness import binary

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"

TRIP_OUTPUT = """\
put BASE 1: 201
put STATUS 1 as PENDING: 201
trips: [['d7', 'Oslo', 21.5, 'PENDING']]
put STATUS 2 as PROCESSING: 201
the same again: 200
another body under the same keys: 409
trips: [['d7', 'Oslo', 21.5, 'PROCESSING']]
trips as they were: [['d7', 'Oslo', 21.5, 'PENDING']]
STATUS history: ['PENDING', 'PROCESSING']
d7 drove in Oslo at 2026-03-02T09:30:00Z for 21.5
billing got ['PENDING', 'PROCESSING'] and charged [21.5]
after a rewind it got ['PENDING', 'PROCESSING', 'PENDING', 'PROCESSING'] and charged [21.5]
a delivery with the wrong signature: 401
"""


def test_the_trip_goes_from_pending_to_processing_and_is_billed_once(tmp_path):
    command = [sys.executable, EXAMPLES / "trip" / "run.py", "--binary", Path(binary()).absolute()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout == TRIP_OUTPUT
    assert not list(tmp_path.iterdir()), "the example left files behind"


def test_the_trip_readme_shows_what_is_printed():
    assert TRIP_OUTPUT in (EXAMPLES / "trip" / "README.md").read_text()


def test_the_best_sellers_cost_one_call_as_their_readme_shows(tmp_path):
    folder = EXAMPLES / "best_sellers"
    command = [sys.executable, folder / "best_sellers.py", "--binary", Path(binary()).absolute()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("first: cellcube; fwd=miss; calls so far: 1\n")
    assert f"```\n{done.stdout}```" in (folder / "README.md").read_text()
