"""Checks a risk desk's measures against numpy on random books, and its reports as workbooks."""

import datetime
import io

import numpy as np
import openpyxl
import pytest

SCENARIOS, TRADES, FIT = 120, 60, 15
DAYS = ("2026-02-27", "2026-03-02")
LABELS = [str(datetime.date(2025, 1, 1) + datetime.timedelta(n)) for n in range(SCENARIOS + 3)]
SPOTS = {"USD": 1.0, "EUR": 1.1, "JPY": 0.007}
MODEL = f"""
[cubes.risk]
table = "book"
hierarchies.org = ["desk", "unit", "id"]
rollups = [["desk", "unit", "currency"]]
rates = {{ table = "rates", base = "USD", moves = "moves" }}
parameters = {{ confidence = 0.96, decay = 0.98 }}

[cubes.risk.measures]
total = "in_currency(sum(pnl), sum(worth))"
var = "value_at_risk(total, $confidence, $method)"
es = "expected_shortfall(total, $confidence)"
var_part = "var_contribution(total, parent(total), $confidence, $method)"
es_part = "es_contribution(total, parent(total), $confidence)"
component = "component_var(total, parent(total), $confidence, {FIT}, $method)"
incremental = "incremental_var(total, parent(total), $confidence, $method)"
by_formula = "var - value_at_risk(parent(total) - total, $confidence, $method)"
aged = "age_weighted_var(total, $confidence, $decay)"
stressed = "value_at_risk(scenario_window(total, '{LABELS[20]}', '{LABELS[69]}'), $confidence)"
searched = "worst_window_var(total, 40, $confidence)"
units = "sum_over(var, unit)"
short = "filtered(es, worth < 0)"
yesterday = "previous(var)"
"""


class Bank:
    """Two dates. On the second the window has rolled by three, and trades have come and gone."""

    def __init__(self, team, seed):
        rng = np.random.default_rng(seed)
        self.trades, self.moves = {}, {}
        for number, day in enumerate(DAYS):
            team.file("labels.txt", "\n".join(LABELS[3 * number :][:SCENARIOS]))
            flags = (
                "--slicer",
                "day",
                "--set",
                f"day={day}",
                "--labels",
                team.folder / "labels.txt",
            )
            self.trades[day] = [
                {
                    "id": id,
                    "desk": f"d{id % 2}",
                    "unit": f"u{rng.integers(3) if id % 7 == 0 else id % 3}",
                    "currency": list(SPOTS)[id % 5 % 3],
                    "worth": rng.normal(0, 1000),
                    "pnl": rng.standard_t(4, SCENARIOS) * 100,
                }
                for id in range(TRADES)
                if rng.random() < 0.85
            ]
            team.load("book", csv(self.trades[day]), "--key", "id", *flags)
            rates = [
                {"currency": name, "spot": spot, "moves": rng.normal(0, 0.01, SCENARIOS)}
                for name, spot in list(SPOTS.items())[1:]
            ]
            team.load("rates", csv(rates), "--key", "currency", *flags)
            self.moves[day] = {"USD": 0, **{rate["currency"]: rate["moves"] for rate in rates}}
        team.apply(MODEL)
        team.serve()

    def under(self, member, day=DAYS[1]):
        names = ("desk", "unit", "id")[: len(member)]
        return [trade for trade in self.trades[day] if [trade[name] for name in names] == member]

    def total(self, trades, currency, day=DAYS[1]):
        """Each trade's worth in each scenario, less its worth today."""
        now, shocked = SPOTS, {name: SPOTS[name] * (1 + s) for name, s in self.moves[day].items()}
        results = (
            (trade["worth"] + trade["pnl"]) * shocked[trade["currency"]] / shocked[currency]
            - trade["worth"] * now[trade["currency"]] / now[currency]
            for trade in trades
        )
        return sum(results, np.zeros(SCENARIOS))


def csv(rows):
    def text(value):
        return ";".join(map(repr, value.tolist())) if isinstance(value, np.ndarray) else str(value)

    return "\n".join([",".join(rows[0]), *(",".join(map(text, row.values())) for row in rows)])


def shortfall(vector, tail, order=None):
    count = tail * len(vector)
    weights = np.clip(count - np.arange(len(vector)), 0, 1) / count
    return vector[np.argsort(vector) if order is None else order] @ weights


def aged(vector, tail, decay):
    weights, order = decay ** np.arange(len(vector))[::-1], np.argsort(vector)
    return np.interp(tail, np.cumsum(weights[order] / weights.sum()), vector[order])


def expected(bank, member, tail, method, currency):
    def var(vector, method=method):
        return np.quantile(vector, tail, method=method)

    trades = bank.under(member)
    x, short = bank.total(trades, currency), [trade for trade in trades if trade["worth"] < 0]
    units = {trade["unit"] for trade in trades}
    before = bank.under(member, DAYS[0])
    own = {
        "var": var(x),
        "es": shortfall(x, tail),
        "aged": aged(x, tail, 0.98),
        "stressed": var(x[17:67], "linear"),
        "searched": min(var(x[n : n + 40], "linear") for n in range(SCENARIOS - 39)),
        "units": sum(
            var(bank.total([t for t in trades if t["unit"] == u], currency)) for u in units
        ),
        "short": shortfall(bank.total(short, currency), tail) if short else None,
        "yesterday": var(bank.total(before, currency, DAYS[0])) if before else None,
    }
    if not member:
        return own | dict.fromkeys(
            ("var_part", "es_part", "component", "incremental", "by_formula")
        )
    parent = bank.total(bank.under(member[:-1]), currency)
    order = np.argsort(parent)
    return own | {
        "var_part": np.interp(var(parent), parent[order], x[order]),
        "es_part": shortfall(x, tail, order),
        "component": np.polyval(np.polyfit(parent[order[:FIT]], x[order[:FIT]], 2), var(parent)),
        "incremental": var(parent) - var(parent - x),
        "by_formula": var(x) - var(parent - x),
    }


@pytest.mark.parametrize(
    ("seed", "confidence", "method", "currency"),
    [(1, 0.96, "linear", "USD"), (2, 0.93, "inverted_cdf", "EUR"), (3, 0.99, "hazen", "JPY")],
)
def test_every_measure_agrees_with_numpy(team, seed, confidence, method, currency):
    bank = Bank(team, seed)
    param = [f"confidence={confidence}", f"method={method}", f"currency={currency}"]
    for rollups in ("on", "off"):
        answer = team.get("/v1/cubes/risk/query", by="org", totals=1, param=param, rollups=rollups)
        rows, names = answer.rows, [column["name"] for column in answer.json["columns"]]
        found = {tuple(row[: 3 - row[-1]]): dict(zip(names, row, strict=True)) for row in rows}
        assert len(found) > len(bank.trades[DAYS[1]])
        for member, figures in found.items():
            wanted = expected(bank, list(member), round(1 - confidence, 9), method, currency)
            for name, value in wanted.items():
                near = None if value is None else pytest.approx(value, 1e-7, 1e-7)
                assert figures[name] == near, (member, name)
            children = [own for key, own in found.items() if key and key[:-1] == member]
            for part, whole in (("var_part", "var"), ("es_part", "es"), ("component", "var")):
                if children:
                    assert sum(child[part] for child in children) == pytest.approx(figures[whole])


def test_what_changed_agrees_with_numpy(team):
    bank = Bank(team, 4)
    rows = team.get("/v1/cubes/risk/changes", measure="es", by="desk,unit", totals=1).rows
    assert len(rows) == 9
    for row in rows:
        old, new = (bank.under(row[: 2 - row[-1]], day) for day in DAYS)
        both = {trade["id"] for trade in old} & {trade["id"] for trade in new}
        kept, changed = (
            bank.total([trade for trade in trades if trade["id"] in both], "USD", day)
            for trades, day in zip((old, new), DAYS, strict=True)
        )
        rolled = np.concatenate([kept[3:], changed[-3:]])
        stages = [bank.total(old, "USD", DAYS[0]), kept, rolled, changed, bank.total(new, "USD")]
        figures = [shortfall(stage, 0.04) for stage in stages]
        wanted = [figures[0], *np.diff(figures), figures[-1], figures[-1] - figures[0]]
        assert row[2:-1] == pytest.approx(wanted, 1e-9, 1e-7)


def test_a_workbook_has_titles_formats_and_parameters_and_no_formula(team):
    header = "trade_id,desk,book,day,quantity,pnl\n"
    version = team.load("trades", header + "X,=1+1,@b,2026-03-02,9007199254740993,1;1;1;1;1")
    team.apply(
        '[cubes.risk]\ntable = "trades"\ntitle = "=Risk"\n[cubes.risk.measures]\n'
        'var = { expr = "value_at_risk(sum(pnl), $confidence)", title = "=VaR", format = "#,##0" }'
    )
    team.serve()
    asked = {"measures": "var,sum(quantity),max(day)", "by": "desk", "param": "confidence=1"}
    reply = team.get("/v1/cubes/risk/query", **asked, totals=1, format="xlsx")
    report, about = openpyxl.load_workbook(io.BytesIO(reply.body))
    day = datetime.datetime(2026, 3, 2)
    assert list(report.values) == [
        ("desk", "=VaR", "sum(quantity)", "max(day)"),
        ("=1+1", 1, "9007199254740993", day),
        ("Credit", -777, 7, day),
        ("Rates", -30, 3, day),
        ("Total", -806, "9007199254741003", day),
    ]
    assert report["B2"].number_format == "#,##0" and report["B5"].font.bold
    assert all(cell.data_type != "f" for sheet in (report, about) for row in sheet for cell in row)
    told = {"title": "=Risk", "version": reply.headers["Cellcube-Version"], "confidence": "1"}
    assert dict(about.values) == told and told["version"] != version
