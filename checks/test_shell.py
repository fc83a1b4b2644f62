"""The command in a terminal, and in a pipeline."""

import os
import re
import signal
import subprocess
import time
from contextlib import closing, contextmanager

import pexpect
import pytest

from harness import PATIENCE_SECS, Client, binary, cellcube, wait_until
from team import ENDLESS

PROMPT = "cellcube> "
UP = "\x1b[A"


@contextmanager
def prompt(team):
    environment = {**os.environ, "HOME": str(team.folder), "TERM": "xterm"}
    arguments = ["sql", "--store", str(team.store)]
    options = {"env": environment, "encoding": "utf-8", "timeout": PATIENCE_SECS}
    with pexpect.spawn(binary(), arguments, dimensions=(40, 200), **options) as terminal:
        terminal.expect_exact(PROMPT)
        yield terminal
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0


def enter(terminal, keys, answer):
    terminal.send(keys + "\r")
    terminal.expect(answer)
    terminal.expect_exact(PROMPT)


def test_the_prompt_completes_names_and_recalls_queries_of_an_earlier_day(team):
    with prompt(team) as terminal:
        enter(terminal, "SELECT 100 * sum(quan\t), value_at\tsum(pnl), 0.75) FROM tr\t;", "1000")
        enter(terminal, "SELECT nothing;", "error: ")
        enter(terminal, "\\d trades", r"pnl +│ f64")
        enter(terminal, "SELECT 'a;\rb' = 'c', 6 * 7\rFROM trades LIMIT 1; -- done", "false.+42")
    with prompt(team) as terminal:
        enter(terminal, UP, "false.+42")


@pytest.mark.parametrize("query", [ENDLESS, "SELECT max(value) FROM range(100000000000000)"])
def test_an_interrupt_stops_the_query_and_not_the_prompt(team, query):
    with prompt(team) as terminal:
        terminal.send(f"SELECT 6 * 9; {query};\r")
        terminal.expect(r"54[^;]+version \S+\s+\S+s")
        time.sleep(0.3)  # So that the second query has begun.
        terminal.sendintr()
        terminal.expect("cancelled")
        terminal.expect_exact(PROMPT)
        enter(terminal, "SELECT 6 * 7;", "42")


def test_queries_on_standard_input_run_until_one_fails(team):
    def run(script):
        command = [binary(), "sql", "--format", "csv", "--store", team.store]
        done = subprocess.run(command, input=script, capture_output=True, text=True)
        return done.returncode, done.stdout

    assert run("SELECT 'é;' AS a; -- ;\nSELECT count(*) AS n FROM trades") == (0, "a\né;\nn\n4\n")
    assert run("SELECT 1 AS a; SELECT nothing; SELECT 2 AS b;") == (1, "a\n1\n")
    assert run("-- nothing\n") == (1, "")


@pytest.mark.parametrize(
    "words",
    [
        ["sql", "SELECT * FROM range(10000000)", "--format", "csv"],
        ["query", "trades"],
        ["cells", "tail", "--table", "trades", "--follow"],
        ["completions", "bash"],
        ["load", "--help"],
    ],
)
def test_a_closed_pipe_is_no_failure(team, words):
    reader, writer = os.pipe()
    os.close(reader)
    command = [binary(), "--store", team.store, *words]
    done = subprocess.run(command, stdout=writer, stderr=writer, timeout=PATIENCE_SECS)
    os.close(writer)
    assert done.returncode == 0


def test_bash_completes_commands_and_flags():
    def offered(*words):
        line = f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}"
        call = f'_cellcube cellcube {words[-1]} {words[-2]}; echo "${{COMPREPLY[@]}}"'
        script = f"{cellcube('completions', 'bash')}\n{line}; {call}"
        return subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout.split()

    assert offered("cellcube", "bra") == ["branch"]
    assert offered("cellcube", "load", "--sli") == ["--slicer"]


@pytest.mark.parametrize(
    ("sample", "query"),
    [
        (["--trades", "50"], "SELECT sum(quantity) FROM trades"),
        (["--shop", "--orders", "50"], "SELECT count(*) FROM orders"),
    ],
)
def test_the_live_demo_keeps_changing_and_can_be_run_again(tmp_path, sample, query):
    command, log = ["demo", *sample, "--store", tmp_path / "store"], tmp_path / "log"
    with log.open("w") as out:
        flags = ["--live", "--listen", "127.0.0.1:0"]
        demo = subprocess.Popen([binary(), *command, *flags], stdout=out, stderr=out)
    try:
        wait_until(lambda: re.search(r"page at .*/\n", log.read_text()), "the demo", log)
        port = int(re.findall(r"page at http://127.0.0.1:(\d+)", log.read_text())[0])
        with closing(Client(port)) as client:
            seen = set()
            wait_until(lambda: seen.add(str(client.sql(query))) or len(seen) == 3, "changes")
        demo.send_signal(signal.SIGINT)
        assert demo.wait(PATIENCE_SECS) == 0 and "error" not in log.read_text()
    finally:
        demo.kill()
    assert "Total" in cellcube(*command, "--no-serve")
