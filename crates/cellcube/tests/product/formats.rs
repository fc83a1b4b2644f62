//! Every format, packing and way to name files gives the clean file's table, or names what is wrong.

use std::fs::File;
use std::io::Write;

use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};

use crate::workspace::Workspace;

const CSV: &str = "id,desk,day,x,v\n007,NA,2026-03-02,1234.5,1.5;-2\n8,Été,2026-03-13,-7,3;4\n";
const TABLE: &str = "007,NA,2026-03-02,1234.5,1.5;-2.0 / 8,Été,2026-03-13,-7.0,3.0;4.0";
const ALL: &str = "SELECT id, desk, day, x, v FROM t ORDER BY id";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut out = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    out.write_all(bytes).unwrap();
    out.finish().unwrap()
}

/// With a sheet of notes, and then the table below a title and beside a margin.
fn workbook() -> Vec<u8> {
    let mut book = Workbook::new();
    book.add_worksheet().set_name("Notes").unwrap().write(0, 0, "Checked by the desk").unwrap();
    let sheet = book.add_worksheet().set_name("Trades").unwrap();
    sheet.write(0, 1, "Trades").unwrap();
    sheet.write_row(2, 1, ["ID", " Desk ", "Day", "X", "V"]).unwrap();
    sheet.write_row(3, 1, ["007", "NA", "", "", "1.5;-2"]).unwrap().write(3, 4, 1234.5).unwrap();
    sheet.write_row(5, 2, ["Été", "2026-03-13", "(7)", "[3, 4]"]).unwrap().write(5, 1, 8).unwrap();
    let day = ExcelDateTime::from_ymd(2026, 3, 2).unwrap();
    sheet.write_with_format(3, 3, &day, &Format::new().set_num_format("dd/mm/yy")).unwrap();
    book.save_to_buffer().unwrap()
}

#[test]
fn every_format_gives_the_same_table() {
    let objects = [
        r#"{"id": "007", "desk": "NA", "day": "2026-03-02", "x": 1234.5, "v": [1.5, -2]}"#,
        r#"{"V": "3|4", "X": "-7", " Day": "13/03/2026", "Desk": "\u00c9t\u00e9", "ID": 8}"#,
    ];
    let array =
        format!("\u{feff}[\r\n  {}\r\n]\r\n", objects.join(",\r\n").replace(", \"", ",\n \""));
    let (start, end) = CSV.as_bytes().split_at(30);
    let files: [(Vec<u8>, &str); 9] = [
        (objects.join("\r\n\r\n").into(), ""),
        (array.clone().into(), ""),
        (gzip(array.as_bytes()), ""),
        ([gzip(start), gzip(end)].concat(), ""),
        (zstd::encode_all(CSV.as_bytes(), 1).unwrap(), ""),
        (CSV.chars().map(|sign| sign as u8).collect(), "--encoding windows-1252"),
        (
            format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
            "--encoding UTF-16",
        ),
        (workbook(), "--sheet trades"),
        (gzip(&workbook()), "--sheet Trades"),
    ];
    for (number, (bytes, flags)) in files.into_iter().enumerate() {
        let (space, piped) = (Workspace::new(), Workspace::new());
        space.file("in", bytes).run(&format!("load t in {flags}"));
        assert_eq!(space.rows(ALL), TABLE, "file {number}");
        let mut load = piped.command(&format!("load t - {flags}"));
        assert!(
            load.stdin(File::open(space.path("in")).unwrap()).output().unwrap().status.success()
        );
        assert_eq!(piped.rows(ALL), TABLE, "file {number}, from standard input");
    }
}

#[test]
fn a_file_that_cannot_be_read_so_says_why() {
    let (packed, book) = (gzip(CSV.repeat(50).as_bytes()), workbook());
    let cases: [(&[u8], &str, &[&str]); 12] = [
        (b"desk,x\nFX,1\n\xc9t\xe9,2\n", "", &["line 3", "--encoding"]),
        (CSV.as_bytes(), "--encoding klingon", &["--encoding", "klingon"]),
        (&packed[..packed.len() - 9], "", &["gzip", "cut off"]),
        (&book, "", &["--sheet", "Notes", "Trades"]),
        (&book, "--sheet trade", &["Trades"]),
        (&book[..book.len() / 2], "", &["xlsx", "cut off"]),
        (CSV.as_bytes(), "--sheet 1", &["--sheet is for xlsx"]),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "", &["save it as xlsx"]),
        (br#"[{"a": 1}, {"a": 2}"#, "", &["never closed"]),
        (br#"[{"a": 1}, 2]"#, "", &["object 2"]),
        (br#"{"rows": [{"a": 1}]}"#, "", &["inside `rows`"]),
        (b"id,v\n1,\"[ 1.  2. ...\n 9. 10.]\"\n", "", &["line 2", "shortened with `...`"]),
    ];
    let space = Workspace::new();
    cases.into_iter().for_each(|(bytes, flags, parts)| space.refuses(bytes, flags, parts));
}

#[test]
fn each_layout_of_vectors_reads_the_same_as_people_save_it() {
    for (file, flags) in [
        ("name,value\nA,\"[ 1.0005e+03\n -2.0e+00]\"\nB,\"[3. 4.]\"\n", ""),
        (
            "\u{feff}P&L\r\n\r\nS; NAME ;Value;\r\n2;A;(2);\r\n1;B;3;\r\n;;;\r\n1;A;1.000,5;\r\n2;B;\"4\";\r\n",
            "--scenario s --value value",
        ),
        (
            "[{\"name\":\"A\",\"S1\":1000.5,\"s2\":\"(2)\"},{\"s1\":3,\"S2\":4,\"Name\":\"B\"}]",
            "--wide value=s*",
        ),
        (
            "Scenarios\n\nDay\tA\tB\t\n2-Mar-2026\t\"1,000.5\"\t3\t\n\n3-Mar-2026\t(2)\t4\t\n",
            "--transpose",
        ),
    ] {
        let space = Workspace::new();
        space.file("in", gzip(file.as_bytes())).run(&format!("load t in {flags}"));
        assert_eq!(
            space.rows("SELECT name, value FROM t ORDER BY 1"),
            "A,1000.5;-2.0 / B,3.0;4.0",
            "{file}"
        );
    }
}

#[test]
fn a_folder_or_a_glob_gives_its_files_and_the_columns_of_their_folders() {
    let space = Workspace::new();
    space.file("in/date=2026-03-02/desk=FX%20EM/a.csv", "n\n1\n");
    space.file("in/date=2026-03-03/desk=__HIVE_DEFAULT_PARTITION__/a.csv.gz", gzip(b"N\n2\n"));
    space.file("in/_SUCCESS", "").file("in/.a.crc", "x").file("in/b.csv.part", "n\n9");
    space.run("load t in --slicer date");
    assert_eq!(
        space.rows("SELECT n, date + 1, desk FROM t ORDER BY n"),
        "1,2026-03-03,FX EM / 2,2026-03-04,"
    );
    space.run("load u in/**/*.csv");
    assert_eq!(space.rows("FROM u"), "1,2026-03-02,FX EM");
    space.fails("load u in/*.parquet", &["there is no file at in/*.parquet"]);
    space.fails("load u in in/**/*.csv", &["named twice"]);
}

#[test]
fn rows_over_many_lines_keep_their_numbers_through_a_large_file() {
    let rows = (0..40_000)
        .map(|n| format!("{n},\"one \"\"\r\ntwo,\",\"[{n}.5\n 1]\",{}\r\n", "x".repeat(40)));
    let (space, file) = (Workspace::new(), format!("n,note,v,pad\r\n{}", String::from_iter(rows)));
    assert!(space.load(&file, "").starts_with("40000 added"));
    assert_eq!(
        space.rows("SELECT count(DISTINCT note), sum(n), sum(v) FROM t"),
        "1,799980000,800000000.0;40000.0"
    );
    space.refuses(file + "x,,,\n", "", &["line 120002, column `n`"]);
}

#[test]
fn scenarios_are_matched_in_any_letter_case_and_order() {
    let space = Workspace::new();
    space.load("id,s1,s2\na,1,2\n", "--wide pnl=s*");
    space.load("S2,ID,S1\n20,b,10\n", "--wide pnl=s*");
    assert_eq!(space.rows("SELECT sum(pnl) FROM t"), "11.0;22.0");
}

#[test]
fn quoted_numbers_beside_bare_ones_are_read_unless_their_mark_is_in_doubt() {
    let space = Workspace::new();
    let file = |x| format!("[{{\"x\": 0.5, \"v\": [\"1.5\", \"2\"]}}, {{\"x\": \"{x}\"}}]");
    space.refuses(file("1,234"), "", &["object 2", "--decimal point"]);
    space.load(&file("1,234.25"), "");
    space.load(&file("1,234"), "--decimal point");
    assert_eq!(space.rows("SELECT sum(x), sum(v) FROM t"), "2469.25,3.0;4.0");
}

#[test]
fn a_merged_label_stands_for_each_of_its_rows_and_a_merged_number_is_refused() {
    let (space, mut book) = (Workspace::new(), Workbook::new());
    let sheet = book.add_worksheet().write_row(0, 0, ["desk", "x", "site"]).unwrap();
    sheet.write_column(1, 1, [1, 2, 4, 8]).unwrap();
    for (first, last, column, text) in [(1, 2, 0, "A"), (3, 4, 0, "B"), (2, 4, 2, "Oslo")] {
        sheet.merge_range(first, column, last, column, text, &Format::new()).unwrap();
    }
    space.file("in", book.save_to_buffer().unwrap()).run("load t in");
    assert_eq!(space.rows("FROM t"), "A,1, / A,2,Oslo / B,4,Oslo / B,8,Oslo");
    book.worksheet_from_index(0).unwrap().write(3, 0, 2026).unwrap();
    space.refuses(book.save_to_buffer().unwrap(), "", &["row 4", "merged over several rows"]);
}
