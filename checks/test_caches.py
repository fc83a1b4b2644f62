"""Each rule of the two caches, by the calls that reach a source."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import wait_until
from team import VAR, VAR_ROWS

HEADS = "SELECT * FROM heads ORDER BY desk"
JOINED = (
    "SELECT head, sum(quantity) FROM trades JOIN heads USING (desk) GROUP BY head ORDER BY head"
)


def heads(rates="Ann"):
    return [{"desk": "Credit", "head": "Bo"}, {"desk": "Rates", "head": rates}]


def source(service, ttl, name="heads"):
    url = f"{service.url}/{name}"
    return f'sources.{name} = {{ url = "{url}", columns = ["desk", "head"], ttl = "{ttl}" }}\n'


def max_age(reply):
    return int(re.findall(r"max-age=(\d+)", reply.headers["Cache-Control"])[0])


@pytest.fixture
def served(team, service):
    service.answer = lambda _: heads()
    team.apply(
        source(service, "1h") + source(service, "100s", "soon") + source(service, "1s", "brief")
    )
    team.serve()
    return team


def test_other_queries_share_a_sources_rows_and_the_same_one_its_answer(served, service):
    assert [served.sql(HEADS).is_hit for _ in range(3)] == [False, True, True]
    joined = served.sql(JOINED)
    assert (joined.is_hit, joined.rows) == (False, [["Ann", 3], ["Bo", 7]])
    assert len(service.calls) == 1


def test_a_write_ends_only_the_answers_of_its_own_table(served, service):
    first = served.sql(JOINED)
    version = served.load("other", "a\n1\n")
    again = served.sql(JOINED)
    assert again.is_hit and again.headers["ETag"] == first.headers["ETag"]
    assert again.json["version"] == again.headers["Cellcube-Version"] == version

    served.run("delete", "trades", "--key", "trade_id=R1")
    changed = served.sql(JOINED, headers={"If-None-Match": first.headers["ETag"]})
    assert (changed.is_hit, changed.rows) == (False, [["Ann", 2], ["Bo", 7]])
    assert len(service.calls) == 1


def test_a_put_ends_the_answers_of_the_table_over_its_cells(team):
    team.apply('tables.trips.from = [{ column = "BASE", fields = ["fare:int"] }]')
    team.serve()
    total = "SELECT sum(fare) FROM trips"
    for ref_key in (1, 2):
        cell = f"/v1/cells/00000000-0000-0000-0000-000000000001/%s/{ref_key}"
        assert team.send("PUT", cell % "BASE", f'{{"fare": {ref_key}}}').status == 201
        assert team.sql(total).rows == [[ref_key]]
        assert team.send("PUT", cell % "NOTES", "{}").status == 201
        assert team.sql(total).is_hit


def test_max_age_is_the_shortest_ttl_left_and_the_store_is_always_revalidated(served, service):
    both = "SELECT * FROM heads UNION ALL SELECT * FROM soon"
    assert 3200 <= max_age(served.sql(HEADS)) <= 3600
    first = served.sql(both)
    assert max_age(first) <= 100 and "no-cache" not in first.headers["Cache-Control"]
    wait_until(lambda: max_age(served.sql(both)) < max_age(first), "max-age to fall")
    assert max_age(served.sql("SELECT count(*) FROM soon")) < max_age(first)
    assert served.sql(VAR).headers["Cache-Control"] == "no-cache"
    assert "no-cache" in served.sql(JOINED).headers["Cache-Control"]
    assert len(service.calls) == 2


def test_an_answer_ends_with_the_rows_of_its_source(served, service):
    head = "SELECT head FROM brief WHERE desk = 'Rates'"
    assert served.sql(head).rows == [["Ann"]]
    service.answer = lambda _: heads("Cy")
    time.sleep(1)
    assert served.sql(head).rows == [["Cy"]]
    assert len(service.calls) == 2


@pytest.mark.parametrize(
    "command",
    [
        {"cache": "off"},
        {"headers": {"Cache-Control": "no-cache"}},
        {"headers": {"Cache-Control": "max-age=0"}},
        {"headers": {"Cache-Control": "No-Store"}},
        {"headers": {"Pragma": "no-cache"}},
    ],
)
def test_the_clients_command_passes_through_every_level(served, service, command):
    served.sql(JOINED)
    service.answer = lambda _: heads("Cy")
    assert served.sql(JOINED, **command).rows == [["Bo", 7], ["Cy", 3]]
    assert [call.headers["Cache-Control"] for call in service.calls] == [None, "no-cache"]
    assert served.sql(JOINED).rows == [["Bo", 7], ["Cy", 3]]
    assert len(service.calls) == 2


def test_a_postgres_client_shares_the_caches_and_can_pass_them(served, service):
    with psycopg.connect(served.dsn(), autocommit=True) as connection:
        for calls, sql in [(1, HEADS), (1, HEADS), (1, "SET cellcube.cache = off"), (2, HEADS)]:
            connection.execute(sql)
            assert len(service.calls) == calls


def test_a_tag_revalidates_and_holds_across_a_restart(served, service):
    tags = {sql: served.sql(sql).headers["ETag"] for sql in (VAR, JOINED)}
    assert served.sql(VAR, format="csv").headers["ETag"] not in tags.values()
    served.serve()
    for sql, tag in tags.items():
        for held in (tag, tag.removeprefix("W/"), f'"other", {tag}', "*"):
            reply = served.sql(sql, headers={"If-None-Match": held})
            assert (reply.status, reply.body, reply.headers["ETag"]) == (304, b"", tag)
            assert reply.headers["Cache-Control"]
        assert served.sql(sql, headers={"If-None-Match": '"other"'}).status == 200
    served.send("POST", "/v1/sql", VAR, headers={"If-None-Match": tags[VAR]}).refuses(412)
    assert len(service.calls) == 2

    service.answer = lambda _: heads("Cy")
    served.serve()
    assert served.sql(JOINED, headers={"If-None-Match": tags[JOINED]}).status == 200


def test_an_empty_result_is_cached_for_five_minutes_at_most(served, service):
    service.answer = lambda _: []
    first, again = served.sql(HEADS), served.sql(HEADS)
    assert again.is_hit and again.rows == [] and 0 < max_age(first) <= 300
    assert len(service.calls) == 1


def test_200_equal_requests_on_a_cold_cache_make_one_call(served, service):
    def slowly(_):
        wait_until(lambda: len(sent) == 200, "every request to be sent")
        time.sleep(0.3)
        return heads()

    def ask(_):
        sent.append(1)
        return served.sql(JOINED)

    sent, service.answer = [], slowly
    with ThreadPoolExecutor(200) as pool:
        replies = list(pool.map(ask, range(200)))
    assert all(reply.rows == [["Ann", 3], ["Bo", 7]] for reply in replies)
    assert (len(service.calls), sum(not reply.is_hit for reply in replies)) == (1, 1)


def test_expiry_is_spread(team, service):
    service.answer = lambda _: heads()
    team.apply("".join(source(service, "10h", f"s{number}") for number in range(12)))
    team.serve()
    ages = [max_age(team.sql(f"FROM s{number}")) for number in range(12)]
    assert max(ages) - min(ages) > 360 and 32_000 < min(ages) <= max(ages) <= 36_000


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT now(), count(*) FROM heads",
        "SELECT random(), desk FROM trades",
        "SELECT count(*) FROM trades WHERE day < current_date",
        "SELECT count(*) FROM trades WHERE quantity > (SELECT random())",
        "SELECT * FROM system.caches",
    ],
)
def test_what_uses_the_time_or_chance_is_not_cached(served, sql):
    for reply in (served.sql(sql), served.sql(sql)):
        assert not reply.is_hit
        assert (reply.headers["Cache-Control"], reply.headers["ETag"]) == ("no-store", None)


def test_a_failure_is_not_cached(served, service):
    service.answer = lambda _: (500, {}, {})
    served.sql(HEADS).refuses(502, "`heads`")
    service.answer = lambda _: heads()
    assert len(served.sql(HEADS).rows) == 2


def test_a_tag_that_moves_moves_its_answer(team):
    team.run("tag", "eod")
    team.serve()
    assert team.sql(VAR, at="eod").rows == VAR_ROWS
    team.run("delete", "trades", "--where", "desk = 'Credit'")
    assert team.sql(VAR, at="eod").is_hit
    team.run("tag", "eod", "--force")
    assert team.sql(VAR, at="eod").rows == VAR_ROWS[1:]


def test_both_caches_are_bounded_in_bytes(team, service):
    service.answer = lambda _: [{"desk": "Rates", "head": "x" * 2_000_000}]
    team.apply("".join(source(service, "1h", f"s{number}") for number in range(12)))
    team.serve("--answer-cache", "100KiB", "--memory", "192MiB")
    for number in range(12):
        assert len(team.sql(f"SELECT left(head, 20000) FROM s{number}").rows) == 1
    sizes = "SELECT bytes, budget_bytes FROM system.caches WHERE name IN ('answers', 'sources')"
    assert [0 < held <= budget for held, budget in team.sql(sizes).rows] == [True, True]
    assert team.sql("SELECT left(head, 20000) FROM s11").is_hit
    assert not team.sql("SELECT left(head, 20000) FROM s0").is_hit
    assert len(service.calls) == 13
