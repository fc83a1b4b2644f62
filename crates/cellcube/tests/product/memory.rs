//! A server that takes corrections must not grow.

use serde_json::json;

use crate::client::{SERVE, Server, eventually};
use crate::workspace::Workspace;

fn bytes(server: &Server, column: &str) -> [u64; 2] {
    let sql = format!(
        "SELECT sum(live_bytes), sum(garbage_bytes) FROM system.memory WHERE column_name = '{column}'"
    );
    let rows = server.post(&sql).1["rows"].take();
    [0, 1].map(|at| rows[0][at].as_u64().unwrap())
}

#[test]
fn fresh_strings_for_the_same_keys_level_off() {
    let rows = |round: usize| {
        let keys = (0..300).map(|k| (k + round * 170) % 900);
        format!(
            "k,note\n{}",
            String::from_iter(keys.map(|k| format!("{k},note {round:04} of {k:04}\n")))
        )
    };
    let space = Workspace::new();
    space.load(&rows(0), "--key k");
    let server = Server::start(&space);
    let mut sizes = Vec::new();
    for round in 1..60 {
        server.ok("POST /v1/tables/t/rows", &rows(round));
        sizes.push(bytes(&server, "note").iter().sum::<u64>());
    }
    let whole = sizes[4];
    assert!(whole > 900 * 17 && sizes.iter().all(|&size| size < whole * 3 / 2), "{sizes:?}");
}

#[test]
fn garbage_stays_under_the_factor_that_is_set() {
    let vector = vec!["1.5"; 4000].join(";");
    let file = format!(
        "day,k,v\n{}",
        String::from_iter((0..100).map(|k| format!("2026-03-02,{k},{vector}\n")))
    );
    for (factor, garbage_rows) in [("0.5", 30), ("0.25", 0)] {
        let space = Workspace::new();
        space.load(&file, "--key k --slicer day");
        let server = Server::of(&mut space.command(&format!("{SERVE} --garbage-factor {factor}")));
        server.ok("POST /v1/sql", "SELECT count(*) FROM t");
        server.ok("DELETE /v1/tables/t/rows?where=k > 69", "");
        eventually(|| bytes(&server, "v") == [70 * 32_000, garbage_rows * 32_000]);
        let listed = server
            .post("SELECT table_name, slice, rows FROM system.memory WHERE column_name = 'v'");
        assert_eq!(listed.1["rows"], json!([["t", "day=2026-03-02", 70]]));
        assert_eq!(server.post("SELECT sum(v)[4000] FROM t").1["rows"], json!([[105.0]]));
    }
    let refused = Workspace::new().command("serve --garbage-factor 1").output().unwrap();
    assert!(String::from_utf8(refused.stderr).unwrap().contains("from 0.01 to 0.9"));
}

#[test]
fn a_table_is_read_whole_after_more_commits_than_are_remembered() {
    let space = Workspace::new();
    space.load("x\n0\n", "");
    let server = Server::start(&space);
    let load = |x| server.ok("POST /v1/tables/t/rows", &format!("x\n{x}\n"))["version"].take();
    let early = load(1);
    std::thread::scope(|scope| {
        (0..16).for_each(|_| _ = scope.spawn(|| (0..140).for_each(|_| _ = load(2))))
    });
    assert_eq!(space.rows("SELECT count(*), sum(x) FROM t"), "2242,4481");
    let then =
        server.ok(&format!("POST /v1/sql?at={}", early.as_str().unwrap()), "SELECT sum(x) FROM t");
    assert_eq!(then["rows"], json!([[1]]));
}
