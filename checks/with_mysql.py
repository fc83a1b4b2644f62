"""Runs a command, such as the store's tests, with CELLCUBE_TEST_MYSQL naming a set's members.

python checks/with_mysql.py group|mysql|mariadb COMMAND...
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from clusters import local_servers
from outside_servers import mariadb

# Small, so that the tests of batches meet it.
SETTINGS = "SET GLOBAL max_allowed_packet = 4194304, max_connections = 500"


@contextmanager
def members(kind: str) -> Iterator[list[str]]:
    """The primary comes first. The account is an ordinary one."""
    if kind == "mariadb":
        with mariadb() as server:
            server.run(
                f"{SETTINGS}, general_log = OFF; CREATE DATABASE cellcube;"
                " GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON `cellcube%`.*"
                " TO cellcube IDENTIFIED BY 'tests'"
            )
            yield [f"mysql://cellcube:tests@{server.url.split('@')[1].replace('shop', 'cellcube')}"]
        return
    count = {"group": 3, "mysql": 1}[kind]
    with TemporaryDirectory() as name, local_servers(Path(name) / "servers", 1, count) as servers:
        for member in servers.ports:
            servers.sql(member, SETTINGS)
        primary = f":{servers.ports[servers.primary('a')]}/"
        yield sorted(servers.urls("a"), key=lambda url: primary not in url)


if __name__ == "__main__":
    with members(sys.argv[1]) as urls:
        done = subprocess.run(
            sys.argv[2:], env={**os.environ, "CELLCUBE_TEST_MYSQL": ",".join(urls)}
        )
    sys.exit(done.returncode)
