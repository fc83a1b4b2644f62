//! The four layouts of vectors, their types, and Parquet.

use std::sync::Arc;

use cellcube::arrow::array::*;
use cellcube::arrow::datatypes::{Float32Type, Float64Type, Int32Type};

use crate::workspace::Workspace;

const LABELS: &str = "SELECT label FROM scenarios('t', 'value') ORDER BY position";

#[test]
fn every_layout_gives_the_same_table() {
    for (file, flags) in [
        ("name,value\nA,1.5;-2;0.25\nB,4;5;6\n", "--key name --labels labels.txt"),
        (
            "name,s,value\nB,s3,6\nA,s2,-2\nB,s1,4\nA,s3,0.25\nA,s1,1.5\nB,s2,5\n",
            "--key name --scenario s --value value",
        ),
        ("name,s1,s2,s3\nA,1.5,-2,0.25\nB,4,5,6\n", "--key name --wide value=s*"),
        ("name,s1,s2,s3\nA,1.5,-2,0.25\nB,4,5,6\n", "--key name --wide value=*"),
        (",A,B\ns1,1.5,4\ns2,-2,5\ns3,0.25,6\n", "--transpose"),
    ] {
        let space = Workspace::new();
        space.file("labels.txt", "s1\r\ns2\r\n\r\ns3").load(file, flags);
        assert_eq!(
            space.rows("FROM t ORDER BY name"),
            "A,1.5;-2.0;0.25 / B,4.0;5.0;6.0",
            "{flags}"
        );
        assert_eq!(space.rows(LABELS), "s1 / s2 / s3", "{flags}");
        assert_eq!(
            space.load(file, flags),
            "0 added, 0 changed, 0 removed, 2 unchanged",
            "{flags}"
        );
    }
}

#[test]
fn scenarios_are_ordered_as_dates_else_numbers_else_text() {
    for (labels, expected) in [
        (["13/01/2026", "02/02/2026", "31/12/2025"], "2025-12-31 / 2026-01-13 / 2026-02-02"),
        (["10", "9", "-1.5"], "-1.5 / 9 / 10"),
        (["10", "9", "base"], "10 / 9 / base"),
    ] {
        let space = Workspace::new();
        let rows = labels.map(|label| format!("A,{label},1\n")).concat();
        space.load(&format!("k,s,value\n{rows}"), "--key k --scenario s --value value");
        assert_eq!(space.rows(LABELS), expected);
    }
}

#[test]
fn a_key_may_have_its_scenarios_in_several_files_and_each_slice_its_own() {
    let space = Workspace::new();
    space.file("a.csv", "day,k,s,value\n1,A,1,10\n2,A,2,21\n2,A,4,41\n");
    space.file("b.csv", "S;K;Value;Day\n2;A;20;1\n3;A;31;2\n");
    space.run(
        "load t a.csv b.csv --key k --slicer day --scenario s --value value --vector value:i32",
    );
    assert_eq!(space.rows("SELECT day, value FROM t ORDER BY day"), "1,10;20 / 2,21;31;41");
}

#[test]
fn a_later_load_is_lined_up_by_label() {
    let space = Workspace::new();
    space.load("k,s1,s2,s3\nA,1,2,3\n", "--key k --wide value=s*");
    space.load("k,s3,s1,s2\nB,30,10,20\n", "--wide value=s*");
    assert_eq!(space.rows("SELECT sum(value) FROM t"), "11.0;22.0;33.0");
    space.refuses("k,s2,s3,s4\nC,1,1,1\n", "--wide value=s*", &["scenario `s4`", "--replace"]);
    space.refuses("k,s3,s1\nC,300,100\n", "--wide value=s*", &["lacks scenario `s2`"]);
    space
        .file("a.csv", "k,s1,s2\nD,1,2\n")
        .file("b.csv", "k,s2,s1\nE,2,1\n")
        .file("labels", "x\ny\n");
    space.fails("load u a.csv b.csv --wide v=s* --labels labels", &["b.csv", "another order"]);
    space.load("k,s3,s1\nC,300,100\n", "--wide value=s* --missing zero");
    assert_eq!(space.rows("SELECT sum(value) FROM t"), "111.0;22.0;333.0");
}

#[test]
fn missing_elements_are_zero_only_when_asked() {
    for (file, flags) in [
        ("name,value\nA,1;;3\nB,4;NaN;-inf\n", ""),
        (
            "name,s,value\nA,1,1\nA,3,3\nB,1,4\nB,2,NaN\nB,3,\n",
            "--key name --scenario s --value value",
        ),
        ("name,s1,s2,s3\nA,1,,3\nB,4,nan,inf\n", "--wide value=s?"),
        ("s,A,B\n1,1,4\n2,,NaN\n3,3,\n", "--transpose"),
    ] {
        let space = Workspace::new();
        space.refuses(file, flags, &["in.csv, line", "--missing zero"]);
        space.load(file, &format!("{flags} --missing zero"));
        assert_eq!(space.rows("FROM t ORDER BY name"), "A,1.0;0.0;3.0 / B,4.0;0.0;0.0", "{flags}");
    }
}

#[test]
fn narrow_elements_are_summed_in_wide_types() {
    let space = Workspace::new();
    space.load("f,i\n16777216;1,2147483647;1\n1;1,1;1\n", "--vector f:f32 --vector i:i32");
    assert_eq!(space.rows("SELECT sum(f), sum(i) FROM t"), "16777217.0;2.0,2147483648;2");
    space.refuses("f,i\n1;1,1;1.5\n", "", &["line 2, column `i`", "position 2", "i32"]);
}

#[test]
fn a_vector_may_have_a_million_elements_and_no_more() {
    let space = Workspace::new();
    let longest = "1;".repeat(999_999) + "-7";
    space.load(&format!("k,v\n1,{longest}\n"), "--key k");
    assert_eq!(space.rows("SELECT cardinality(sum(v)), array_min(sum(v)) FROM t"), "1000000,-7.0");
    space.refuses(format!("k,v\n2,{longest};1\n"), "", &["line 2", "at most 1000000"]);
}

fn lists(rows: &[Option<&[f64]>]) -> ArrayRef {
    let rows = rows.iter().map(|row| row.map(|row| row.iter().copied().map(Some)));
    Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(rows))
}

#[test]
fn parquet_keeps_its_types() {
    let space = Workspace::new();
    let narrow = [Some([Some(0.5), Some(1.0)]), None];
    let columns: [(&str, ArrayRef); 5] = [
        ("Id", Arc::new(Int16Array::from(vec![1, 2]))),
        ("code", Arc::new(DictionaryArray::<Int32Type>::from_iter(["12", "34"]))),
        ("at", Arc::new(TimestampNanosecondArray::from(vec![0, 1000]).with_timezone("+02:00"))),
        ("pnl", lists(&[None, Some(&[1.0, 2.0])])),
        (
            "narrow",
            Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(narrow, 2)),
        ),
    ];
    space.parquet("in.parquet", columns).run("load t in.parquet --key id");
    assert_eq!(
        space.rows("FROM t"),
        "1,12,1970-01-01T00:00:00Z,,0.5;1.0 / 2,34,1970-01-01T00:00:00.000001Z,1.0;2.0,"
    );
    let (described, _) = space.run("describe t --format csv");
    let types: Vec<_> =
        described.lines().skip(1).map(|line| line.split(',').nth(1).unwrap()).collect();
    assert_eq!(types, ["int", "text", "timestamptz", "f64[]", "f32[]"]);
}

#[test]
fn bad_parquet_is_refused_by_row() {
    let space = Workspace::new();
    let load = "load t in.parquet";
    space.parquet("in.parquet", [("v", lists(&[Some(&[1.0, 2.0]), None, Some(&[1.0, f64::NAN])]))]);
    space.fails(load, &["in.parquet, row 3, column `v`", "position 2", "--missing zero"]);
    space.parquet("in.parquet", [("v", lists(&[Some(&[1.0, 2.0]), Some(&[1.0])]))]);
    space.fails(load, &["row 2, column `v`", "1 values", "row 1 has 2"]);
    let whole = std::fs::read(space.path("in.parquet")).unwrap();
    space.file("in.parquet", &whole[..whole.len() - 20]).fails(load, &["in.parquet", "cut off"]);

    space.load("v\n1;2\n", "--vector v:f32");
    space.parquet("in.parquet", [("v", lists(&[Some(&[0.5, 0.1])]))]);
    space.fails(load, &["position 2", "does not fit the type f32"]);
    space.run("load t in.parquet --vector v:f32");
}

#[test]
fn what_sql_writes_loads_again_with_every_digit() {
    let file = "k,x,v,tags,extra,price,ok,day\n\
                1,0.30000000000000004,1e-300;1.7976931348623157e308,a;b,x=1;y=2,12.50,true,2026-03-02\n\
                9223372036854775807,,,,,,,\n";
    let types = "--type tags=list --type extra=map --type price=decimal(10,2)";
    let space = Workspace::new();
    space.load(file, types);
    let original = space.rows("FROM t");
    assert!(
        original.starts_with("1,0.30000000000000004,1e-300;1.7976931348623157e308,"),
        "{original}"
    );
    for (format, key) in [("csv", "--key k"), ("parquet", "")] {
        let written = space.command(&format!("sql \"FROM t\" --format {format}")).output().unwrap();
        space.file("out", written.stdout).run(&format!("load from_{format} out {types} {key}"));
        assert_eq!(space.rows(&format!("FROM from_{format}")), original);
    }
}

#[test]
fn a_clean_transposed_file_loads_with_no_warning() {
    let space = Workspace::new();
    assert_eq!(space.file("in.csv", ",A\ns1,1\ns2,2\n").run("load t in.csv --transpose").1, "");
}
