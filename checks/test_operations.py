"""Limits, and what a server does beside answering."""

import gzip
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import IncompleteRead
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from harness import HOST, wait_until
from team import ENDLESS, VAR, VAR_ROWS

LARGE = "SELECT value, repeat('x', 200) FROM range(100000)"


@contextmanager
def asking(team, sql, more=""):
    """A client that reads nothing, and leaves when the block ends."""
    with socket.create_connection((HOST, team.port)) as client:
        client.sendall(
            f"GET /v1/sql?q={quote(sql)}{more} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode()
        )
        yield client


def wait_for_queries(team, count):
    wait_until(lambda: team.metric("queries_running") == count, f"{count} queries to run")


def test_sizes_past_a_limit_are_refused(team):
    team.serve(
        "--max-body", "1KiB", "--max-sql", "200", "--max-nesting", "3", "--max-answer", "2KiB"
    )
    rows = "a\n" + "1\n" * 600
    team.send("POST", "/v1/tables/other/rows", rows).refuses(413, "1 KiB")
    team.send("POST", "/v1/tables/other/rows", iter([rows.encode()] * 3)).refuses(413, "1 KiB")
    team.send("POST", "/v1/tables/other/rows", "", headers={"Content-Length": "9" * 12}).refuses(
        413
    )
    team.send("POST", "/v1/sql", "SELECT 1" + " " * 200).refuses(413, "200 B")
    team.sql("SELECT 1" + " " * 200).refuses(400, "200 B")
    team.sql("SELECT ((((1))))").refuses(400, "3 levels")
    team.get("/v1/cubes/trades/query", where="((((true))))").refuses(400, "3 levels")
    team.sql("FROM range(1000)").refuses(400, "--max-answer")
    assert team.sql("SELECT (((1))), '(((('").rows == [[1, "(((("]]
    assert team.sql("SHOW TABLES").status == 200 and team.sql("FROM other").status == 400


@pytest.mark.parametrize(
    "sql",
    [
        ENDLESS,
        "SELECT count(*) FROM range(1000000000000) WHERE value % 7 = 9",
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT 1 - n FROM r) SELECT sum(n) FROM r",
        "SELECT count(*) FROM range(3000) a, range(3000) b, range(3000) c, range(3000) d "
        "WHERE a.value + b.value + c.value + d.value < 0",
        "SELECT count(*) FROM range(300000) a JOIN range(300000) b "
        "ON a.value % 1 = b.value % 1 AND a.value + b.value < 0",
    ],
)
def test_a_query_is_stopped_by_its_time_or_by_its_client_leaving(team, sql):
    team.serve("--max-time", "500ms")
    team.sql(sql).refuses(503, "--max-time")
    wait_for_queries(team, 0)
    team.serve()
    with asking(team, sql):
        wait_for_queries(team, 1)
    wait_for_queries(team, 0)


def test_past_the_limit_on_queries_it_answers_503_and_still_serves_the_cache(team):
    team.serve("--max-queries", "1")
    assert team.sql(VAR).rows == VAR_ROWS
    with asking(team, ENDLESS):
        wait_for_queries(team, 1)
        busy = team.sql("SELECT 1")
        busy.refuses(503, "--max-queries")
        assert busy.headers["Retry-After"] and team.sql(VAR).is_hit
    wait_for_queries(team, 0)
    assert team.sql("SELECT 1").rows == [[1]]


def test_heavy_queries_and_slow_clients_leave_room_for_the_rest(team):
    team.serve("--max-queries", "4")
    with ExitStack() as clients:
        for number in range(4):
            reader = clients.enter_context(asking(team, f"{LARGE} WHERE value > {number}"))
            assert reader.recv(12) == b"HTTP/1.1 200"
            clients.enter_context(socket.create_connection((HOST, team.port))).sendall(b"GET /v1")
        wait_for_queries(team, 0)
        for number in range(4):
            clients.enter_context(asking(team, f"{ENDLESS} + {number}"))
        wait_until(
            lambda: team.metric('requests_total{route="/v1/sql",status="503"}'), "one to be shed"
        )
        wait_for_queries(team, 3)
        assert team.sql(VAR).rows == VAR_ROWS


def test_each_token_has_its_own_rate(team):
    one, other = team.token("one", "read"), team.token("other", "read")
    team.serve("--max-rate", "3")
    wait_until(lambda: team.sql(VAR, one).status == 429, "the rate to be passed")
    assert team.sql(VAR, other).rows == VAR_ROWS and team.get("/healthz").status == 200
    wait_until(lambda: team.sql(VAR, one).status == 200, "the rate to recover")


def test_connections_are_bounded(team):
    team.serve("--max-connections", "2")
    with psycopg.connect(team.dsn()), psycopg.connect(team.dsn()):
        with pytest.raises(psycopg.OperationalError, match="--max-connections"):
            psycopg.connect(team.dsn())
        with (
            socket.create_connection((HOST, team.port)),
            socket.create_connection((HOST, team.port)),
        ):
            wait_until(lambda: team.get("/healthz").status == 200, "an idle connection to go")


def test_answers_are_compressed_and_streamed(team):
    team.serve()
    whole = team.sql(LARGE, format="csv").body
    packed = team.sql(LARGE, headers={"Accept-Encoding": "gzip"}, format="csv")
    assert packed.headers["Content-Encoding"] == "gzip" and gzip.decompress(packed.body) == whole
    assert team.sql(LARGE, format="csv", stream="true").body == whole
    with asking(team, "FROM range(1000000000000)", "&stream=true&format=csv") as client:
        assert client.recv(12) == b"HTTP/1.1 200"
    wait_for_queries(team, 0)

    failing = "SELECT 1 / (90000 - value), repeat('x', 200) FROM range(100000)"
    team.sql(failing).refuses(400, "division by zero")
    with pytest.raises(IncompleteRead):
        team.sql(failing, stream="true")


def test_requests_are_logged_with_ids_and_counted(team):
    token, log = team.token("ann", "read"), team.folder / "requests.log"
    server = team.serve("--request-log", str(log))
    made = team.sql(VAR, token).headers["X-Request-Id"]
    assert team.sql(VAR, token, {"X-Request-Id": 'own "id"'}).headers["X-Request-Id"] == 'own "id"'
    refused = team.sql(VAR).headers["X-Request-Id"]
    assert team.metric('requests_total{route="/v1/sql",status="200"}', token) == 2
    assert team.metric('cache_hits_total{cache="answers"}', token) == 1
    assert server.stop() == 0 and token not in log.read_text()
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(line["id"], line["user"], line["status"], line["cache"]) for line in lines[:3]] == [
        (made, "ann", 200, "miss"),
        ('own "id"', "ann", 200, "hit"),
        (refused, None, 401, None),
    ]


def test_sigterm_lets_a_running_request_finish(team, service):
    def after_the_signal(_):
        with psycopg.connect(team.dsn(), autocommit=True) as idle:
            stops.append(pool.submit(server.stop))
            with pytest.raises(psycopg.OperationalError):
                while True:
                    idle.execute("SELECT 1")
        return [{"a": "late"}]

    service.answer, stops = after_the_signal, []
    team.apply(f'sources.slow = {{ url = "{service.url}", columns = ["a"], timeout = "1m" }}')
    server = team.serve()
    with ThreadPoolExecutor(1) as pool:
        assert team.sql("FROM slow").rows == [["late"]]
    assert stops[0].result() == 0


ENDPOINTS = """
[endpoints.var]
sql = "SELECT value_at_risk(sum(pnl), $level) FROM trades WHERE desk IN ($desk) AND day <= $until"
parameters = { desk = "text[]", until = "date", level = { type = "float", default = 0.75 } }

[endpoints.ids]
sql = "SELECT trade_id FROM trades WHERE $book IS NULL OR book = $book ORDER BY 1 LIMIT $n"
parameters = { book = { type = "text", optional = true }, n = { type = "int", default = 9 } }
"""


def test_an_endpoint_binds_typed_parameters(team):
    team.apply(ENDPOINTS)
    team.serve()
    var, ids, day = "/v1/endpoints/var", "/v1/endpoints/ids", "2026-03-02"
    assert team.get(var, desk="Rates", until=day).rows == [[6.0]]
    assert team.get(var, desk=["Rates", "Credit"], until=day, level=0.5).rows == [[11.0]]
    assert team.get(var, desk="Rates", until=day).is_hit
    assert team.get(ids, n=2).rows == [["C1"], ["C2"]]
    assert team.get(ids, book="r-one", format="csv").body == b"trade_id\nR1\n"
    for text in ("x' OR '1'='1", "x' OR true --", "\\", "$n"):
        assert team.get(ids, book=text).rows == []
    team.get(ids, n="1; DROP TABLE trades").refuses(400, "`n`", "int")
    team.get(var, desk="Rates").refuses(400, "`until`", "missing")
    team.get(ids, bok="r-one").refuses(400, "bok")
    team.get("/v1/endpoints/vra").refuses(404, "var")
    assert "$desk has no type" in team.refuses_model('endpoints.e.sql = "SELECT $desk"')
    assert "only reads" in team.refuses_model('endpoints.e.sql = "DROP TABLE trades"')


def test_schemathesis_finds_no_fault_and_no_mismatch(team):
    team.apply(
        'indexes.by_desk = { column = "BASE", fields = ["desk"] }\n'
        f'triggers.billing.columns = ["BASE"]\n{ENDPOINTS}'
    )
    team.serve("--max-time", "20s")
    row = "00000000-0000-0000-0000-000000000001"
    assert team.send("PUT", f"/v1/cells/{row}/BASE/1", '{"desk": "Rates"}').status == 201
    known = {
        "cube": "trades",
        "index": "by_desk",
        "trigger": "billing",
        "row_key": row,
        "column": "BASE",
    }
    conformances = ("status_code", "content_type", "response_schema")
    checks = ",".join(["not_a_server_error", *(f"{what}_conformance" for what in conformances)])
    run = f"run http://{HOST}:{team.port}/openapi.json --checks {checks} --seed 1 --max-examples 20"
    # It looks in vain for a body that is no text, and so for one that a load must refuse.
    run += " --phases examples,coverage,fuzzing --suppress-health-check filter_too_much"
    # A stream never ends. The tests of the page follow it.
    run += " --exclude-path /v1/events"
    # Once with names that exist, so that answers are checked too, and once with any.
    for paths in (known, {}):
        given = {**{f"path.{name}": value for name, value in paths.items()}, "query.wait": 0}
        settings = "".join(f'"{name}" = {json.dumps(value)}\n' for name, value in given.items())
        team.file("schemathesis.toml", f"[parameters]\n{settings}")
        command = [Path(sys.executable).with_name("schemathesis"), *run.split()]
        done = subprocess.run(command, cwd=team.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr
