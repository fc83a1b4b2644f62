"""Counts cached answers a second, beside nginx serving the same bytes from a file."""

import json
import logging
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import gateway_wrk
import processes
from cellcube_driver import HOST, POLL_SECS
from contender import BenchmarkError
from lean_http import Connection
from live_client import SQL
from live_trades import Trades
from risk_workload import Query

CONNECTIONS = 64
ROUNDS = 5
SECS = 4
ROUTE = f"/v1/sql?q={quote(SQL[Query.BY_DESK])}"

# Debian's settings, but with no log, no limit on a connection's requests, and the file kept open.
NGINX_SETTINGS = """\
daemon off;
worker_processes auto;
pid nginx.pid;
events {{ worker_connections 768; }}
http {{
    access_log off;
    sendfile {sendfile};
    tcp_nopush on;
    keepalive_requests 1000000000;
    open_file_cache max=16;
    default_type application/json;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen {host}:{port}; root .; }}
}}
"""


@dataclass(frozen=True)
class Results:
    answer_bytes: int
    nginx_version: str
    runs: dict[str, list[gateway_wrk.Run]]


def run(trades: Trades) -> Results:
    with closing(Connection(trades.server.port)) as connection:
        body = connection.timed_get(ROUTE)[1]
    trades.ledger.expected(Query.BY_DESK).check(json.loads(body)["rows"], "cellcube")
    with _nginx(body, "on") as with_sendfile, _nginx(body, "off") as without:
        ports = {
            "cellcube": trades.server.port,
            "nginx": with_sendfile,
            "nginx, no sendfile": without,
        }
        runs: dict[str, list[gateway_wrk.Run]] = {name: [] for name in ports}
        for number in range(ROUNDS):
            logging.info("cached answers, round %d", number + 1)
            for name, port in ports.items():
                processes.wait_until_idle([trades.server.pid])
                runs[name].append(gateway_wrk.run(port, ROUTE, CONNECTIONS, SECS))
                with closing(Connection(port)) as connection:
                    if runs[name][-1].errors or connection.timed_get(ROUTE)[1] != body:
                        raise BenchmarkError(f"{name} gave errors or other bytes: {runs[name][-1]}")
    version = subprocess.run(["nginx", "-v"], capture_output=True, text=True).stderr
    return Results(len(body), version.strip().rpartition("/")[2], runs)


@contextmanager
def _nginx(body: bytes, sendfile: str) -> Iterator[int]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    with TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)  # Its workers may run as another user.
        (folder / "v1").mkdir()
        (folder / "v1" / "sql").write_bytes(body)
        settings = NGINX_SETTINGS.format(host=HOST, port=port, sendfile=sendfile)
        (folder / "nginx.conf").write_text(settings)
        command = ["nginx", "-p", name, "-c", "nginx.conf", "-e", "stderr"]
        with subprocess.Popen(command) as process:
            try:
                while not _is_listening(port):
                    if process.poll() is not None:
                        raise BenchmarkError(f"nginx ended with code {process.returncode}")
                    time.sleep(POLL_SECS)
                yield port
            finally:
                process.terminate()


def _is_listening(port: int) -> bool:
    with suppress(ConnectionRefusedError), socket.create_connection((HOST, port)):
        return True
    return False
