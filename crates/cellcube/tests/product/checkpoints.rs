//! Checkpoints are a short cut: whatever becomes of them, the answers are the log's.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::client::{SERVE, Server, eventually};
use crate::workspace::Workspace;

const TOTALS: &str = "SELECT day, count(*), sum(v)[300] FROM t GROUP BY day ORDER BY day";
const RIGHT: &str = "2026-03-02,100,100.0 / 2026-03-03,100,200.0";

fn load_day(space: &Workspace, day: u8, value: u8) -> String {
    let vector = vec![value.to_string(); 300].join(";");
    let rows = String::from_iter((0..100).map(|k| format!("2026-03-0{day},{k},{vector}\n")));
    let report = space
        .file("in.csv", format!("day,k,v\n{rows}"))
        .run("load t in.csv --key k --slicer day")
        .0;
    report.trim().rsplit(' ').next().unwrap().to_owned()
}

fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let within = |path: PathBuf| if path.is_dir() { files(&path, ending) } else { vec![path] };
    entries.flat_map(within).filter(|path| path.to_str().unwrap().ends_with(ending)).collect()
}

fn saved(space: &Workspace, ending: &str) -> Vec<PathBuf> {
    files(&space.path("cellcube-data/checkpoints"), ending)
}

/// Two days, and the pack of the second.
fn furnished() -> (Workspace, PathBuf) {
    let space = Workspace::new();
    load_day(&space, 2, 1);
    space.run("checkpoint");
    let first = saved(&space, ".pack");
    load_day(&space, 3, 2);
    assert!(space.run("checkpoint").0.starts_with("t: a checkpoint of 4"));
    let mut packs = saved(&space, ".pack");
    packs.retain(|pack| !first.contains(pack));
    assert_eq!((first.len(), packs.len()), (1, 1), "the first day is not written again");
    (space, packs.remove(0))
}

/// The rows, and whether a warning spoke of a checkpoint.
#[track_caller]
fn ask(space: &Workspace, sql: &str) -> (String, bool) {
    let (rows, notes) = space.run(&format!("sql --format csv \"{sql}\""));
    (rows.lines().skip(1).collect::<Vec<_>>().join(" / "), notes.contains("rebuilt from the log"))
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// After this, whoever reads the rows loaded so far from the log gets an error.
fn spoil_the_log(space: &Workspace) {
    let database = rusqlite::Connection::open(space.path("cellcube-data/cells-0.sqlite")).unwrap();
    assert!(
        database
            .execute("UPDATE cells SET body = zeroblob(length(body)) WHERE length(body) > 2000", [])
            .unwrap()
            > 0
    );
}

#[test]
fn a_start_reads_only_the_tail_of_the_log() {
    let (space, _) = furnished();
    let then = space.run("sql --format json \"SELECT 1\"").0;
    let then =
        serde_json::from_str::<Value>(&then).unwrap()["version"].as_str().unwrap().to_owned();
    spoil_the_log(&space);
    space.load(&format!("day,k,v\n2026-03-03,7,{}\n", vec!["9"; 300].join(";")), "");
    assert_eq!(ask(&space, TOTALS), ("2026-03-02,100,100.0 / 2026-03-03,100,207.0".into(), false));
    assert_eq!(space.rows_at(TOTALS, &then), RIGHT);

    space.run("checkpoint");
    assert_eq!(space.rows_at("SELECT sum(v)[1] FROM t WHERE day = '2026-03-02'", &then), "100.0");
    fs::remove_dir_all(space.path("cellcube-data/checkpoints")).unwrap();
    space.fails(&format!("sql \"{TOTALS}\""), &["damaged"]);
}

#[test]
fn a_revert_reads_only_the_tail_of_the_log() {
    let (space, _) = furnished();
    spoil_the_log(&space);
    let load = |keys: std::ops::Range<u8>, value: &str| {
        let vector = vec![value; 300].join(";");
        let rows = String::from_iter(keys.map(|k| format!("2026-03-03,{k},{vector}\n")));
        let (report, _) = space.file("in.csv", format!("day,k,v\n{rows}")).run("load t in.csv");
        report.trim().rsplit(' ').next().unwrap().to_owned()
    };
    load(0..60, "3");
    let bad = load(50..60, "5");
    load(100..101, "7");
    assert!(space.run(&format!("revert {bad}")).0.starts_with("t: 0 added, 10 changed"));
    assert_eq!(ask(&space, TOTALS), ("2026-03-02,100,100.0 / 2026-03-03,101,267.0".into(), false));
}

/// The first few find their rows by a search, and the rest by an index of keys.
#[test]
fn corrections_after_a_start_replace_the_rows_of_the_checkpoint() {
    let (space, _) = furnished();
    let (server, mut values) = (Server::start(&space), [Some(2); 100]);
    for turn in 0..40 {
        let (key, gone) = (turn % 7, 3 + turn % 11);
        let rows = format!("day,k,v\n2026-03-03,{key},{}\n", vec![turn.to_string(); 300].join(";"));
        server.ok("POST /v1/tables/t/rows", &rows);
        values[key] = Some(turn);
        if turn % 3 == 0 {
            server.ok(&format!("DELETE /v1/tables/t/rows?where=k={gone} AND day='2026-03-03'"), "");
            values[gone] = None;
        }
        let (count, sum) =
            (values.iter().flatten().count(), values.iter().flatten().sum::<usize>());
        let right = json!([["2026-03-02", 100, 100.0], ["2026-03-03", count, sum as f64]]);
        assert_eq!(server.post(TOTALS).1["rows"], right, "turn {turn}");
    }
}

#[test]
fn a_query_opens_only_the_slices_and_the_vectors_that_it_needs() {
    let (space, pack) = furnished();
    edit(&pack, |bytes| bytes[100_000] ^= 1);
    assert_eq!(
        ask(&space, "SELECT sum(v)[1] FROM t WHERE day < '2026-03-03' GROUP BY day"),
        ("100.0".into(), false)
    );
    assert_eq!(ask(&space, "SELECT count(*), max(k) FROM t"), ("200,99".into(), false));
    assert_eq!(ask(&space, TOTALS), (RIGHT.into(), true));
}

#[test]
fn a_damaged_checkpoint_is_rebuilt_with_one_warning() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.clear(),
        |bytes| bytes[40] ^= 0x10,
        |bytes| *bytes.last_mut().unwrap() ^= 1,
    ];
    let (space, _) = furnished();
    for ending in [".pack", "manifest", "catalog"] {
        for damage in damages {
            edit(&saved(&space, ending)[0], damage);
            assert_eq!(ask(&space, TOTALS), (RIGHT.into(), true), "{ending}");
            assert_eq!(ask(&space, TOTALS), (RIGHT.into(), false), "{ending}");
        }
    }
    fs::remove_file(&saved(&space, ".pack")[0]).unwrap();
    assert_eq!(ask(&space, TOTALS), (RIGHT.into(), true));
    spoil_the_log(&space);
    assert_eq!(ask(&space, TOTALS), (RIGHT.into(), false));
}

#[test]
fn the_checkpoint_of_another_store_or_of_a_copy_that_went_its_own_way_is_not_used() {
    let copy = |from: PathBuf, to: PathBuf| {
        assert!(Command::new("cp").arg("-r").args([from, to]).status().unwrap().success())
    };
    let (space, twin, stranger) = (Workspace::new(), Workspace::new(), Workspace::new());
    load_day(&space, 2, 1);
    load_day(&stranger, 2, 1);
    copy(space.path("cellcube-data"), twin.path(""));
    assert_eq!(load_day(&space, 3, 2), load_day(&twin, 3, 5), "their versions are alike");
    load_day(&stranger, 3, 5);
    for other in [twin, stranger] {
        other.run("checkpoint");
        copy(other.path("cellcube-data/checkpoints"), space.path("cellcube-data"));
        assert_eq!(ask(&space, TOTALS), (RIGHT.into(), true));
    }
}

#[test]
fn a_large_load_leaves_a_checkpoint_and_a_missing_one_is_made_again() {
    let space = Workspace::new();
    let rows = String::from_iter((0..34).map(|k| format!("{k},{}\n", "x".repeat(1_000_000))));
    space.load(&format!("k,note\n{rows}"), "--key k");
    assert!(!saved(&space, ".pack").is_empty());
    fs::remove_dir_all(space.path("cellcube-data/checkpoints")).unwrap();
    assert_eq!(ask(&space, "SELECT sum(k) FROM t"), ("561".into(), true));
    assert_eq!(ask(&space, "SELECT sum(k) FROM t"), ("561".into(), false));
    space.run("drop t");
    assert!(saved(&space, ".pack").is_empty());
    space.run("load t in.csv --key k --no-checkpoint");
    assert!(saved(&space, ".pack").is_empty());
}

#[test]
fn a_server_writes_one_when_it_is_stopped_and_from_time_to_time() {
    for (flags, signal) in [("", "-TERM"), ("", "-INT"), ("--checkpoint-every 1", "-KILL")] {
        let space = Workspace::new();
        let mut server = Server::of(&mut space.command(&format!("{SERVE} {flags}")));
        load_day(&space, 2, 1);
        load_day(&space, 3, 2);
        assert_eq!(server.post("SELECT count(*) FROM t").1["rows"], json!([[200]]));
        let closed = || space.rows("SELECT count(*) FROM system.memory WHERE state = 'closed'");
        match flags {
            "" => assert_eq!(closed(), "0"),
            _ => eventually(|| closed() == "6"),
        }
        Command::new("kill").args([signal, &server.process.id().to_string()]).status().unwrap();
        assert_eq!(server.process.wait().unwrap().success(), flags.is_empty());
        spoil_the_log(&space);
        assert_eq!(ask(&space, TOTALS), (RIGHT.into(), false));
    }
}

#[test]
fn replacing_the_same_rows_again_and_again_leaves_no_packs_behind() {
    let (space, _) = furnished();
    fs::write(saved(&space, "manifest")[0].with_file_name("left-by-a-kill.pack"), "half").unwrap();
    for value in 3..9 {
        load_day(&space, 3, value);
        space.run("checkpoint");
        assert!(saved(&space, ".pack").len() <= 3 && saved(&space, "kill.pack").is_empty());
    }
}

#[test]
fn a_table_over_cells_goes_on_from_its_checkpoint() {
    let space = Workspace::new();
    space.apply(
        "[tables.t]\nfrom = [{ column = 'c', fields = ['city', 'fare:int'] }]\nslicers = ['city']",
    );
    let server = Server::start(&space);
    server.put(1, "c", 1, json!({"city": "Oslo", "fare": 20}));
    server.put(2, "c", 1, json!({"city": "Rome", "fare": "none"}));
    let then = server.put(3, "c", 1, json!({"city": "Rome", "fare": 3}));
    space.run("checkpoint");
    let fares = "SELECT city, sum(fare) FROM t GROUP BY city ORDER BY city";
    assert_eq!(space.rows("SELECT DISTINCT state FROM system.memory"), "closed");
    assert_eq!(space.rows("SELECT count(*) FROM misfits('t')"), "1");
    server.put(1, "c", 2, json!({"city": "Rome", "fare": 21}));
    assert_eq!(
        (space.rows(fares), space.rows_at(fares, &then)),
        ("Rome,24".into(), "Oslo,20 / Rome,3".into())
    );
    space.run("checkpoint");
    edit(&saved(&space, ".pack")[0], Vec::clear);
    assert_eq!(ask(&space, fares), ("Rome,24".into(), true));
}

#[test]
fn a_folder_that_cannot_be_written_stops_no_query() {
    let space = Workspace::new();
    load_day(&space, 2, 1);
    load_day(&space, 3, 2);
    space.file("cellcube-data/checkpoints", "in the way");
    space.fails("checkpoint", &["no checkpoint can be written", "checkpoints"]);
    assert_eq!(ask(&space, TOTALS), (RIGHT.into(), false));
}

/// One element of a vector of the second day, in place.
fn spoil_a_vector(pack: &Path) {
    let run = [2_f64.to_le_bytes(); 600].concat();
    let start = fs::read(pack).unwrap().windows(run.len()).position(|own| own == run).unwrap();
    let file = fs::File::options().write(true).open(pack).unwrap();
    file.write_all_at(&1e9_f64.to_le_bytes(), start as u64 + 8 * 299).unwrap();
}

#[test]
fn damage_under_a_running_server_is_not_copied_into_a_new_checkpoint() {
    let (space, pack) = furnished();
    space.apply("memory.tables.t.hot = 0");
    let server = Server::start(&space);
    let totals = || server.post(TOTALS).1["rows"].clone();
    assert_eq!(totals()[1], json!(["2026-03-03", 100, 200.0]));
    spoil_a_vector(&pack);
    assert_ne!(totals()[1][2], 200.0, "the file is mapped");
    server.ok("DELETE /v1/tables/t/rows?where=k>=50", "");
    eventually(|| totals()[1] == json!(["2026-03-03", 50, 100.0]));
}

#[test]
fn the_command_mends_a_damaged_checkpoint() {
    let (space, pack) = furnished();
    spoil_a_vector(&pack);
    assert_eq!(space.run("checkpoint").1.matches("rebuilt from the log").count(), 1);
    assert_eq!(ask(&space, TOTALS), (RIGHT.into(), false));
}
