//! `--rejects` and `--dry-run`.

use std::fs;

use crate::workspace::Workspace;

/// The line and the column of each rejected row.
fn listed(space: &Workspace) -> String {
    space.run("load bad bad.csv --replace true --type row=text");
    space.rows("SELECT line, bad.column FROM bad")
}

#[test]
fn the_good_rows_are_loaded_and_each_bad_one_is_listed_as_written() {
    let space = Workspace::new();
    space.load("id,x,v\nz,0.5,0;0\n", "--key id");
    let file = "id,x,v\na,1,1;2\nb,N/A,1;2\nc,3\n,4,1;2\na,5,1;2\nd,6,1;2;3\n=e,\"7\"x,1;2\nf,8,1;NaN\ng,9,3;4\n";
    space.refuses(file, "", &["line 4"]);
    assert!(
        space
            .load(file, "--rejects bad.csv")
            .ends_with("2 added, 0 changed, 0 removed, 0 unchanged, 7 rejected")
    );
    assert_eq!(space.rows("SELECT id, x FROM t ORDER BY id"), "a,1.0 / g,9.0 / z,0.5");
    let text = fs::read_to_string(space.path("bad.csv")).unwrap();
    assert!(text.contains("`N/A` is not a number") && text.contains(",\"b,N/A,1;2\"\n"), "{text}");
    assert!(text.contains("\"'=e,"), "a spreadsheet would run it: {text}");
    assert_eq!(listed(&space), "3,x / 4,v / 5,id / 6, / 7,v / 8, / 9,v");
    let log = space.run("log t -n 1 --format csv").0;
    assert!(log.contains("unchanged,rejected") && log.contains(",2,0,0,0,7,in.csv"), "{log}");
}

#[test]
fn what_is_wrong_with_the_whole_file_still_fails_the_load() {
    let space = Workspace::new();
    space.load("day,x\n2026-03-02,1.5\n", "");
    for (file, flags, part) in [
        ("day,x\n03/04/2026,1\n2026-03-02,2\n", "--rejects bad.csv", "--date-order"),
        ("day,x\n2026-03-02,one\n", "--rejects bad.csv --replace true", "every row is bad"),
        ("day,x\n2026-03-02,\"1\n2026-03-03,2\n", "--rejects bad.csv", "never closed"),
        ("day,x\n2026-03-02,1\n", "--rejects ./in.csv", "would write over"),
        ("day,x\n2026-03-02,1\n", "--rejects no/such.csv", "cannot write"),
        ("day,x\n", "--rejects bad.csv --scenario day --value x", "would change the vectors"),
    ] {
        space.refuses(file, flags, &[part]);
    }
    assert_eq!(space.rows("FROM t"), "2026-03-02,1.5");
}

#[test]
fn a_dry_run_shows_what_the_load_then_does_and_stores_nothing() {
    let space = Workspace::new();
    let file = "Report\nID;Day;s1;s2\na;13.03.2026;1,5;2\nb;13.03.2026;3;4\nc;13.03.2026;5;6\n";
    let flags = "--key id --wide pnl=s* --replace true";
    let shown = space.file("in.csv", file).run(&format!("load t in.csv {flags} --dry-run")).0;
    for part in [
        "CSV, separator `;`, header on line 2",
        "f64[]",
        "across 2 columns",
        "2026-03-13",
        "3 added",
    ] {
        assert!(shown.contains(part), "{shown}");
    }
    assert!(!space.path("cellcube-data").exists());

    space.load(file, flags);
    let (log, later) = (space.run("log").0, file.replace("b;", "d;").replace(";6", ";7"));
    let shown = space.file("in.csv", &later).run(&format!("load t in.csv {flags} --dry-run")).0;
    assert_eq!(space.run("log").0, log);
    let counts = space.load(&later, flags);
    assert_eq!(counts, "1 added, 1 changed, 1 removed, 1 unchanged");
    assert!(shown.contains(&counts), "{shown}");
}
