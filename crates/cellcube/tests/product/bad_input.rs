//! Bad input names its file, line, column and remedy, and leaves the table as it was.

use crate::workspace::Workspace;

#[test]
fn a_bad_row_fails_the_whole_load() {
    let space = Workspace::new();
    space.load("Trade,Qty,PnL\nA,1,1;2;3\n", "--key trade");
    let state = || space.run("sql \"FROM t\" --format json").0;
    let before = state();
    for (bad_row, parts) in [
        ("C,1,1;2\n", &["column `PnL`", "2 values", "line 2 has 3", "same scenarios"][..]),
        ("C,1,1;abc;3\n", &["column `PnL`", "position 2", "`abc` is not a number", "correct it"]),
        ("C,1,1;2;1e999\n", &["column `PnL`", "position 3"]),
        ("C,1,[1 ... 3]\n", &["column `PnL`", "shortened"]),
        ("C,many,1;2;3\n", &["column `Qty`", "`many` is not a whole number", "correct it"]),
        ("A,1,1;2;3\n", &["(trade) = (`A`)", "also on line 2", "remove one"]),
        (",1,1;2;3\n", &["column `Trade`", "a key cannot be empty"]),
        ("C,1", &["column `PnL`", "2 fields", "cut off"]),
        ("C,1,1;2;", &["column `PnL`", "position 3", "missing"]),
        ("C,1,\"1;2;3", &["quote is never closed"]),
        ("C,1,000,1;2;3\n", &["4 fields", "double quotes"]),
    ] {
        // The second row takes two lines, and a blank one follows it.
        let file = format!("Trade,Qty,PnL\r\nA,9,9;9;9\r\n\"B\nB\",9,9;9;9\r\n\r\n{bad_row}");
        space.refuses(file, "", &[parts, &["in.csv, line 6"]].concat());
        assert_eq!(state(), before, "{bad_row}");
    }
}

#[test]
fn a_bad_file_after_a_good_one_loads_neither() {
    let space = Workspace::new();
    space.file("a.csv", "k,v\n1,1;2\n").file("b.csv", "k,v\n2,1;2\n1,3;4\n");
    space.fails("load t a.csv b.csv --key k", &["b.csv, line 3", "a.csv, line 2"]);
    space.fails("load t a.csv nowhere.csv", &["cannot read nowhere.csv"]);
    space.fails("load t a.csv ./a.csv", &["named twice"]);
    space.fails("describe t", &["no table `t`"]);
}

#[test]
fn a_stray_word_in_a_first_load_is_an_error_and_not_a_column_of_text() {
    let space = Workspace::new();
    space.refuses("k,x\n1,1.5\n2,2.5\n3,oops\n", "", &["line 4, column `x`", "`oops`", "--type"]);
    space.refuses("k,x\n1,1\n2,#N/A\n", "", &["line 3, column `x`"]);
    space.refuses("k,v\n1,1;x;3\n2,1;2;3\n", "", &["line 2, column `v`", "position 2"]);
    space.refuses("k,d\n1,2026-03-02\n2,2026-02-30\n", "", &["line 3, column `d`", "not a date"]);
}

#[test]
fn an_unknown_column_is_named_with_the_nearest() {
    let (space, file) = (Workspace::new(), "Trade Id,desk,pnl\n1,FX,1;2\n");
    for flags in [
        "--key dsk",
        "--slicer dsk",
        "--ignore dsk",
        "--type dsk=text",
        "--vector dsk:f32",
        "--scenario dsk --value pnl",
    ] {
        space.refuses(file, flags, &["in.csv, line 1", "`dsk`", "did you mean `desk`?"]);
    }
    space.refuses(file, "--where \"dsk = 1\"", &["--where", "dsk"]);
    space.refuses(file, "--replace desk", &["--replace", "true or false"]);
    space.refuses(file, "--set desk=FX", &["--set", "a column already"]);
    space.load(file, "--key \"Trade Id\"");
    space.refuses(
        "trade_id,desk,pnl,extra\n2,FX,1;2,x\n",
        "",
        &["line 1", "no column `extra`", "--ignore"],
    );
    space.refuses("trade_id,pnl\n2,1;2\n", "", &["line 1", "`desk`", "--set"]);
}

#[test]
fn a_file_that_is_no_table_is_refused() {
    let space = Workspace::new();
    space.refuses("", "", &["is empty"]);
    space.refuses("a,b\n", "", &["no rows"]);
    space.refuses("A,1.5;2\nB,3;4\n", "", &["line 1", "the header"]);
    space.refuses("a,1;2;3\nb,4;5;6\n", "", &["line 1", "the header"]);
    space.refuses("Report,2026-03-02\nid,x\na,1\n", "", &["line 1", "the header"]);
    space.refuses("id,name,x\n1,\"ab,10\n2,\"cd\",30\n", "", &["line 2", "quote"]);
    space.refuses("v\n\"100,200,300\"\n", "--vector v", &["line 2", "with `;`"]);
    space.refuses("Desk,desk\n1,2\n", "", &["columns 1 and 2", "rename"]);
    space.refuses(b"a,b\n1,caf\xe9\n", "", &["line 2", "UTF-8"]);
}

#[test]
fn a_file_with_a_row_for_each_scenario_must_be_whole() {
    let (space, flags) = (Workspace::new(), "--key k --scenario s --value x");
    space.refuses(
        "k,s,x\nA,1,1\nA,2,2\nB,1,3\n",
        flags,
        &["line 4", "no row for `2` at position 2"],
    );
    space.refuses("k,s,x\nA,1,1\nA,1,2\nB,2,3\n", flags, &["line 3", "`1` twice", "line 2"]);
    space.refuses("k,s,x\nA,1,1\nA,2,2\nA,2,3\n", flags, &["line 4", "`2` twice", "line 2"]);
    space.refuses(
        "k,s,x,end\nA,1,1,p\nA,2,2,q\n",
        flags,
        &["line 3, column `end`", "line 2", "--ignore"],
    );
}
