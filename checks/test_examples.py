"""Runs the examples against the binary that CELLCUBE_BIN names, and checks what they print."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import outside_servers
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


def test_a_program_of_ones_own_adds_functions_and_serves_them(team, monkeypatch):
    # A wheel has the command alone, and `cargo test` builds the examples.
    built = os.environ.get("CELLCUBE_EXAMPLES") or Path(binary()).parent / "examples"
    monkeypatch.setenv("CELLCUBE_BIN", str(Path(built) / "extend"))
    team.apply('cubes.risk = { table = "trades", measures.fall = "drawdown(sum(pnl))" }')
    team.serve()
    sql = (
        "SELECT root_sum_squares(pnl), stop_loss(sum(pnl), -25), drawdown(sum(pnl)) FROM trades "
        "WHERE desk = 'Rates' GROUP BY ROLLUP (desk)"
    )
    squares = [math.sqrt(n) for n in (500, 26, 40, 58, 80)]
    assert team.sql(sql).rows == [[squares, [-25, 6, 8, 10, 12], -30]] * 2
    assert team.get("/v1/cubes/risk/query", by="desk").rows == [["Credit", -777], ["Rates", -30]]
    team.sql("SELECT stop_loss(pnl, 5) FROM trades").refuses(400, "stop_loss: a loss is negative")
    team.load("days", "day,pnl\n2026-03-02,1;2\n2026-03-03,3;4\n", "--slicer", "day")
    team.sql("SELECT root_sum_squares(pnl) FROM days").refuses(400, "would mix vectors")


def test_the_tutorial_prints_what_it_shows(tmp_path):
    text = (EXAMPLES.parent / "docs" / "tutorial.md").read_text()
    blocks = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    steps = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", blocks, re.MULTILINE)
    assert len(steps) > 15
    (tmp_path / "cellcube").symlink_to(Path(binary()).absolute())
    environment = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "USER": "you"}

    def steady(output):
        return re.sub(r"\d+-[0-9a-f]{8}\.\d+ *|\d{4}-\d\d-\d\dT[\d:.]+Z", "", output)

    for command, shown in steps:
        done = subprocess.run(
            ["sh", "-c", command], capture_output=True, text=True, cwd=tmp_path, env=environment
        )
        assert done.returncode == 0, command + done.stderr
        assert steady(done.stdout) == steady(shown), command


def test_the_pipeline_prints_what_its_readme_shows_and_leaves_nothing_behind():
    folder = EXAMPLES / "pipeline"
    command = [sys.executable, folder / "pipeline.py", "--binary", Path(binary()).absolute()]
    with outside_servers.postgresql() as database, outside_servers.nats() as nats:
        database.run("ALTER ROLE reader SUPERUSER")
        urls = {"SHOP_DATABASE": database.url, "SHOP_NATS": nats.url}
        password = quote(outside_servers.PASSWORD, safe="")
        urls = {name: url.replace("${SOURCE_PASSWORD}", password) for name, url in urls.items()}
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=300, env=os.environ | urls
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert f"```\n{done.stdout}```" in (folder / "README.md").read_text()
        assert not database.run("SELECT FROM pg_replication_slots UNION SELECT FROM pg_publication")
