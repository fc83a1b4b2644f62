"""Measures and slicers for which the obvious query would give the page a wrong number."""

import csv
import io
import json

import pytest

ROWS = """\
id,day,run,desk,side,size,pnl
a,2026-03-02,base,FX,buy,10,-8;2;4
b,2026-03-02,base,FX,sell,30,2;-6;1
c,2026-03-02,base,Rates,buy,60,-1;-1;9
a,2026-02-27,base,FX,buy,25,-4;1;1
c,2026-02-27,base,Rates,buy,25,1;-2;3
a,2026-02-27,stress,FX,buy,7,-40;10;10
"""
MODEL = """
[cubes.book]
table = "deals"
slicers = [{ column = "run", default = "base" }]
levels.era = "CASE WHEN day < '2026-03-01' THEN 'old' ELSE 'new' END"
[cubes.book.measures]
size = "sum(size)"
mean = "avg(size)"
var = "value_at_risk(sum(pnl), 0.99)"
var_of_mean = "value_at_risk(avg(pnl), 0.99)"
share = { expr = "1.0 * size / parent(size)", format = "0%" }
of_all = { expr = "1.0 * size / grand_total(size)", format = "0%" }
"""


@pytest.fixture
def book(team, tab):
    team.load("deals", ROWS, "--key", "id", "--slicer", "day", "--slicer", "run")
    team.apply(MODEL)
    team.serve()
    return lambda **place: tab.open(team.port, cube="book", **place)


def explain(measure, name):
    figure = json.dumps({"row": ["FX"], "column": [], "measure": measure})
    return {"rows": "desk,id", "measures": measure, "figure": figure, "tab": name}


def test_only_the_parts_of_a_sum_are_said_to_add_up(tab, book):
    book(**explain("var", "contributors"))
    assert "They add up to it" in tab.text(".figure")
    book(**explain("var_of_mean", "contributors"))
    assert "need not add up" in tab.text(".figure")
    assert [row[::2] for row in tab.table("var_of_mean")] == [["a", "-7.8"], ["b", "-5.86"]]


def test_a_share_over_time_is_of_each_date(tab, book):
    book(**explain("of_all", "course"))
    assert [row[::2] for row in tab.table("of_all")] == [
        ["2026-03-02", "40%"],
        ["2026-02-27", "50%"],
    ]
    assert tab.page.get_by_label("By", exact=True).locator("option").all_inner_texts() == ["day"]
    tab.click("Rows")
    assert "also reads those of other members" in tab.text(".figure")


def test_an_export_has_the_parents_of_the_screen(tab, book):
    book(rows="desk", columns="side", measures="share")
    assert tab.table()[1] == ["FX", "40%", "14%", "100%"]
    saved = csv.DictReader(io.StringIO(tab.download("CSV").decode("utf-8-sig")))
    (row,) = (row for row in saved if (row["desk"], row["side"]) == ("FX", "buy"))
    assert float(row["share"]) == pytest.approx(10 / 70)
    assert (row["day"], row["run"]) == ("2026-03-02", "base")


def test_each_slicer_offers_all_its_values_and_a_level_of_one_frees_it(tab, book):
    book(rows="desk", measures="size")
    tab.choose("day", "2026-02-27")
    tab.choose("run", "stress")
    assert tab.table() == [["Total", "7"], ["FX", "7"]]
    book(rows="era", measures="size")
    assert tab.table() == [["new", "100"], ["old", "50"]]


def test_a_new_member_has_no_change_in_its_mean(tab, book):
    book(rows="id", measures="size,mean", **{"from": "2026-02-27"})
    assert tab.table()[1:3] == [
        ["a", "25", "10", "-15", "25", "10", "-15"],
        ["b", "", "30", "+30", "", "30", ""],
    ]


def test_the_console_keeps_what_was_typed_and_escape_closes_a_figure(tab, book):
    book(view="sql", **explain("var", "rows") | {"q": "SELECT 1"})
    tab.page.get_by_label("Query").fill("SELECT 2 -- not run")
    tab.click("Pivot", "link")
    tab.page.get_by_role("button", name="Close", exact=True).focus()
    tab.press("Escape")
    assert tab.page.locator(".figure").count() == 0
    assert tab.page.evaluate("document.activeElement.tagName") == "TD"
    tab.click("SQL", "link")
    assert tab.page.get_by_label("Query").input_value() == "SELECT 2 -- not run"
