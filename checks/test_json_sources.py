"""JSON over HTTP as a table: look-ups, pages, failures and secrets."""

import threading

import pytest

from harness import wait_until

PRODUCTS = [{"id": number, "name": f"product {number}"} for number in range(250)]
NAMES = "SELECT count(*), sum(id), count(DISTINCT name) FROM products"
ALL = [[250, sum(range(250)), 250]]


def serve(team, service, more=""):
    url = f"{service.url}/products"
    team.apply(f'[sources.products]\nurl = "{url}"\ncolumns = ["id:int", "name"]\n{more}')
    team.serve()


def asked_ids(call):
    return [int(key) for key in call.query["ids"][0].split(",")]


def test_a_join_looks_up_only_its_keys_in_batches(team, service):
    service.answer = lambda call: [PRODUCTS[key] for key in asked_ids(call) if key < 250]
    team.load("sales", "id,amount\n" + "".join(f"{n % 300},{n}\n" for n in range(600)))
    serve(team, service, 'filters.id = "ids"\nkey = "id"\nbatch = 100')

    best = "SELECT id, sum(amount) AS sold FROM sales WHERE id < 250 GROUP BY id"
    best += " ORDER BY 2 DESC LIMIT 10"
    rows = team.sql(
        f"SELECT name, sold FROM ({best}) JOIN products USING (id) ORDER BY 2 DESC"
    ).rows
    assert rows == [[f"product {n}", 2 * n + 300] for n in range(249, 239, -1)]
    assert [asked_ids(call) for call in service.calls] == [list(range(240, 250))]

    service.calls.clear()
    counts = team.sql("SELECT count(*), count(name) FROM sales LEFT JOIN products USING (id)")
    assert counts.rows == [[600, 500]]
    assert sorted(key for call in service.calls for key in asked_ids(call)) == list(range(300))
    assert len(service.calls) == 3

    assert team.sql("SELECT name FROM products WHERE id IN (7, 999, NULL)").rows == [["product 7"]]
    team.sql("FROM products").refuses(400, "`products`", "`id`")


def test_a_service_that_passes_over_its_filter_doubles_no_row(team, service):
    service.answer = lambda _: PRODUCTS
    team.load("sales", "id\n" + "".join(f"{n}\n" for n in range(30)))
    serve(team, service, 'filters.id = "ids"\nbatch = 7\nselect = "fields"')
    assert team.sql("SELECT count(*) FROM sales JOIN products USING (id)").rows == [[30]]
    assert {call.query["fields"][0] for call in service.calls} == {"id"}


def page_at(start):
    return PRODUCTS[start : start + 100], start + 100 if start + 100 < 250 else None


def by_link(call):
    rows, start = page_at(int(call.query.get("from", [0])[0]))
    return 200, rows, {"Link": f'</products?from={start}>; rel="next"'} if start else {}


def by_url(call):
    rows, start = page_at(int(call.query.get("from", [0])[0]))
    return {"results": rows, "next": start and f"/products?from={start}"}


def by_cursor(call):
    rows, start = page_at(int(call.query.get("after", [0])[0]))
    return {"data": {"items": rows}, "meta": {"cursor": start}}


@pytest.mark.parametrize(
    ("more", "answer"),
    [
        ("", by_link),
        ("", by_url),
        ('rows = "data.items"\nnext = "meta.cursor"\ncursor = "after"', by_cursor),
        ('page = "p"', lambda call: page_at(100 * (int(call.query["p"][0]) - 1))[0]),
        ('offset = "skip"', lambda call: page_at(int(call.query["skip"][0]))[0]),
    ],
)
def test_pages_are_read_to_the_end(team, service, more, answer):
    service.answer = answer
    serve(team, service, more)
    assert team.sql(NAMES).rows == ALL


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda _: (500, [], {}), "500"),
        (lambda _: (404, [], {}), "404"),
        (lambda _: b"<html>", "not JSON"),
        (lambda _: {"note": "busy"}, "array"),
        (lambda _: [{"id": 1.5, "name": "half"}], "`id`"),
        (lambda _: [{"other": 1}], "none of its `columns`"),
        (lambda _: {"items": PRODUCTS[:5], "total": 250}, "more rows"),
        (lambda _: {"items": PRODUCTS[:5], "next": "/products"}, "same page"),
        (lambda _: {"results": PRODUCTS[:5], "count": 250}, "more rows"),
        (lambda _: {"items": PRODUCTS[:5], "a": {"b": {"hasNextPage": True}}}, "more rows"),
        (lambda _: {"items": PRODUCTS[:5], "total_pages": 2}, "more rows"),
        (lambda _: (200, PRODUCTS[:5], {"X-Total-Count": "6"}), "more rows"),
        (lambda _: {"error": "db down", "data": []}, "db down"),
        (lambda _: [{"id": 1, "nane": "misspelt"}], "`nane`"),
        (lambda call: (503, [], {}) if call.query else by_url(call), "503"),
    ],
)
def test_a_failure_is_an_error_that_names_the_source(team, service, answer, cause):
    service.answer = answer
    serve(team, service)
    team.sql(NAMES).refuses(502, "`products`", cause)
    assert "`products`" in team.fails("sql", NAMES)


def test_pages_that_count_from_0_are_not_read_from_1(team, service):
    service.answer = lambda call: {"rows": page_at(100 * int(call.query["p"][0]))[0], "total": 250}
    serve(team, service, 'page = "p"')
    team.sql(NAMES).refuses(502, "?p=0")


def test_a_source_has_a_time_out_and_a_size_limit(team, service):
    released = threading.Event()
    service.answer = lambda _: released.wait(60) and PRODUCTS
    serve(team, service, 'timeout = "1s"\nmax_size = "2KiB"')
    team.sql(NAMES).refuses(502, "`products`", "`timeout`")
    released.set()
    team.sql(NAMES).refuses(400, "`products`", "2 KiB")


def test_the_breaker_leaves_a_failing_source_alone_and_then_tries_it_again(team, service):
    service.answer = lambda _: (500, [], {})
    serve(team, service, 'failures = 3\npause = "3s"')
    assert [team.sql(NAMES).status for _ in range(5)] == [502, 502, 502, 503, 503]
    assert (len(service.calls), team.metric("source_breaker_open")) == (3, 1)
    service.answer = lambda _: PRODUCTS
    wait_until(lambda: team.sql(NAMES).status == 200, "the breaker to close")
    assert (len(service.calls), team.metric("source_breaker_open")) == (4, 0)


def test_a_secret_is_sent_and_never_stored_or_shown(team, service, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", secret := "hunter2-of-the-shop")
    service.answer = lambda call: [{"id": call.headers["X-Api-Key"]}]
    serve(team, service, 'headers.X-Api-Key = "${SHOP_KEY}"')
    routes = ["/v1/cells", "/metrics", "/openapi.json"]
    queries = [NAMES, f"EXPLAIN {NAMES}", "FROM system.sources"]
    shown = [reply.body for reply in [*map(team.sql, queries), *map(team.get, routes)]]
    assert b"${SHOP_KEY}" in shown[0] and service.calls[0].headers["X-Api-Key"] == secret
    stored = [path.read_bytes() for path in team.store.rglob("*") if path.is_file()]
    assert not any(
        secret.encode() in text for text in [*shown, *stored, team.run("model").encode()]
    )

    monkeypatch.delenv("SHOP_KEY")
    assert "SHOP_KEY is not set" in team.fails("sql", NAMES)
    bare = f'sources.s = {{ url = "{service.url}/?api_key=abc", columns = ["id"] }}'
    assert "cannot hold a secret" in team.refuses_model(bare)


def test_a_source_has_no_past(team, service):
    before = team.load("other", "a\n1\n")
    serve(team, service)
    for at in (before, team.load("other", "a\n2\n")):
        team.sql(NAMES, at=at).refuses(400, "`products`", "no past")
    assert not service.calls
