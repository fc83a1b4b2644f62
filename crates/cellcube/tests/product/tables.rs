//! Keys, slicers, replacement, widening and dropping.

use crate::workspace::Workspace;

#[test]
fn a_replaced_row_counts_once() {
    let space = Workspace::new();
    assert_eq!(space.load("k,x\nk,10\n", "--key k"), "1 added, 0 changed, 0 removed, 0 unchanged");
    assert_eq!(space.load("k,x\nk,10\n", ""), "0 added, 0 changed, 0 removed, 1 unchanged");
    assert_eq!(space.load("X,K\n7,k\n", "--key K"), "0 added, 1 changed, 0 removed, 0 unchanged");
    assert_eq!(space.rows("SELECT sum(x), count(*) FROM t"), "7,1");
}

#[test]
fn a_removal_leaves_no_residue() {
    for key in ["--key k", ""] {
        let space = Workspace::new();
        space.load("k,x,v\nbig,1e20,1e20;1e20\nsmall,1,1;1\n", key);
        let counts = space.load("k,x,v\n", "--replace \"k = 'big'\"");
        assert_eq!(counts, "0 added, 0 changed, 1 removed, 0 unchanged");
        assert_eq!(space.rows("SELECT sum(x), sum(v) FROM t"), "1.0,1.0;1.0");
    }
}

#[test]
fn keys_that_only_look_alike_stay_apart() {
    let space = Workspace::new();
    space.load("a,b\na,x\nA,x\na ,x\ná,x\nab,c\na,bc\n", "--key a,b");
    assert_eq!(space.rows("SELECT count(*) FROM t"), "6");
}

#[test]
fn a_table_without_a_key_keeps_repeated_rows() {
    let space = Workspace::new();
    space.load("k,x\na,1\na,1\n", "");
    space.load("k,x\na,1\n", "");
    assert_eq!(space.rows("SELECT sum(x) FROM t"), "3");
}

#[test]
fn a_slicer_joins_the_key_and_each_slice_has_its_own_length() {
    let space = Workspace::new();
    space.load("k,v\nA,1;2\nB,3;4\n", "--key k --slicer day --set day=2026-03-02");
    space.load("k,v\nA,5;6;7\n", "--set day=2026-03-03");
    let by_day = "SELECT day, sum(v) FROM t GROUP BY day ORDER BY day";
    assert_eq!(space.rows(by_day), "2026-03-02,4.0;6.0 / 2026-03-03,5.0;6.0;7.0");
    space.fails("sql \"SELECT sum_across(v) FROM t\"", &["unequal lengths", "2", "3"]);

    let longer = "k,v\nA,1;1;1;1\n";
    space.refuses(longer, "--set day=2026-03-02", &["4 values", "slice `2026-03-02` has 2"]);
    space.refuses(
        longer,
        "--set day=2026-03-02 --replace \"day = '2026-03-02' AND k = 'A'\"",
        &["has 2"],
    );
    let counts = space.load(longer, "--set day=2026-03-02 --replace \"Day = '2026-03-02'\"");
    assert_eq!(counts, "0 added, 1 changed, 1 removed, 0 unchanged");
    assert_eq!(space.rows(by_day), "2026-03-02,1.0;1.0;1.0;1.0 / 2026-03-03,5.0;6.0;7.0");
}

#[test]
fn a_slice_that_is_emptied_is_forgotten() {
    let space = Workspace::new();
    space.load("day,v\n1,1;2\n2,3;4\n", "--slicer day");
    space.load("day,v\n", "--replace \"array_sum(v) = 3\"");
    assert_eq!(space.rows("SELECT sum(v) FROM t"), "3.0;4.0");
    space.load("day,v\n1,1;2;3\n", "");
}

#[test]
fn a_row_outside_the_replaced_part_is_refused() {
    let space = Workspace::new();
    space.load("desk,x\nFX,1\nRates,2\n", "");
    space.refuses(
        "desk,x\nFX,5\nRates,6\n",
        "--replace \"desk = 'FX'\"",
        &["line 3", "outside --replace"],
    );
    space.load("desk,x\nFX,5\nRates,6\n", "--replace \"desk = 'FX'\" --where \"desk = 'FX'\"");
    assert_eq!(space.rows("FROM t ORDER BY desk"), "FX,5 / Rates,2");
    assert_eq!(
        space.load("desk,x\nNew,0\n", "--replace true"),
        "1 added, 0 changed, 2 removed, 0 unchanged"
    );
}

#[test]
fn rows_left_out_have_no_say_in_types() {
    let space = Workspace::new();
    space.load(
        "Trade Id,x,kind\n1,2.5,trade\nTotal,n/a,sum\n",
        "--where \"Kind <> 'sum'\" --ignore kind",
    );
    assert_eq!(space.rows("SELECT trade_id + 1, x FROM t"), "2,2.5");
}

#[test]
fn types_come_from_the_whole_first_load() {
    let space = Workspace::new();
    let rows: String = (1..10_000).map(|n| format!("{n},{n},{n}\n")).collect();
    space.file("a.csv", format!("code,x,zip\n{rows}")).file("b.csv", "code,x,zip\nC1,0.5,007\n");
    space.run("load t a.csv b.csv");
    assert_eq!(space.rows("SELECT max(code), min(x), min(zip) FROM t"), "C1,0.5,007");
}

#[test]
fn whole_numbers_widen_only_where_nothing_is_rounded() {
    for key in ["--key k", ""] {
        let space = Workspace::new();
        space.load("k,x,id\n1,2,9007199254740993\n", key);
        space.load("k,x,id\n2,0.5,1\n", "");
        assert_eq!(space.rows("SELECT sum(x), max(id) FROM t"), "2.5,9007199254740993");
        space.refuses("k,x,id\n3,1,0.5\n", "", &["line 2, column `id`", "does not fit"]);
        space.refuses("k,x,id\n3,9007199254740993,1\n", "", &["column `x`", "does not fit"]);
    }
    let space = Workspace::new();
    space.load("k\n1\n", "--key k");
    space.refuses("k\n1.5\n", "", &["line 2, column `k`", "does not fit"]);
}

#[test]
fn an_offset_becomes_utc_and_a_plain_time_is_never_shifted() {
    let space = Workspace::new();
    space.load("zoned,plain\n2026-03-02T09:00:00+01:00,2026-03-02 09:00\n", "");
    assert_eq!(space.rows("FROM t"), "2026-03-02T08:00:00Z,2026-03-02T09:00:00");
    space.refuses(
        "zoned,plain\n2026-03-02 09:00,2026-03-02 09:00\n",
        "",
        &["`zoned`", "with an offset"],
    );
}

#[test]
fn a_key_is_fixed_until_the_table_is_dropped() {
    let space = Workspace::new();
    space.load("a,b\n1,2\n", "--key a");
    space.refuses("a,b\n1,2\n", "--key b", &["was made with the key a", "drop"]);
    space.refuses("a,b\n1,2\n", "--slicer b", &["no slicer"]);
    space.run("drop t");
    space.fails("sql \"FROM t\"", &["no table `t`"]);
    assert_eq!(space.load("a,c\n1,x\n", "--key a"), "1 added, 0 changed, 0 removed, 0 unchanged");
    assert_eq!(space.rows("FROM t"), "1,x");
}

#[test]
fn where_compares_in_a_columns_real_type_despite_the_words_that_it_leaves_out() {
    let file = "id,day,x,y\n1,02/03/2026,9,1.5\n2,13/03/2026,10,20\n10,02/04/2026,30,4\nTotal,all,sum,N/A\n";
    for (condition, ids) in [
        ("day < '2026-03-10' AND id <> 'Total'", "1"),
        ("day <> 'all' AND day = '2026-04-02'", "10"),
        ("id NOT LIKE 'T%' AND x > y", "1 / 10"),
        ("y > 2 AND y <> 'N/A'", "2 / 10"),
        ("id <> 'Total' AND id > 2", "10"),
    ] {
        let space = Workspace::new();
        space.load(file, &format!("--where \"{condition}\""));
        assert_eq!(space.rows("SELECT id FROM t"), ids, "{condition}");
    }
    let space = Workspace::new();
    space.refuses(file, "--where \"day < '2026-03-10'\"", &["line 5, column `day`", "`all`"]);
    space.refuses(file, "--where \"x > 2\"", &["line 5, column `x`", "x <> 'N/A' AND"]);
}

#[test]
fn a_leading_zero_is_not_lost_unasked() {
    let space = Workspace::new();
    space.load("id,x\n1,1\n", "--key id");
    space.refuses("id,x\n001,5\n", "", &["line 2, column `id`", "--type id=int"]);
    assert_eq!(
        space.load("id,x\n001,5\n", "--type id=int"),
        "0 added, 1 changed, 0 removed, 0 unchanged"
    );
}
