//! Rollups and the partial cache in a running server, which must keep both current.

use serde_json::{Value, json};

use crate::client::{Server, eventually};
use crate::workspace::Workspace;

struct Live {
    server: Server,
    space: Workspace,
}

impl Live {
    fn new(csv: &str, flags: &str, cube: &str) -> Self {
        let space = Workspace::new();
        space.load(csv, flags);
        let live = Self { server: Server::start(&space), space };
        live.apply(cube);
        live
    }

    fn apply(&self, cube: &str) {
        self.space.apply(&format!("[cubes.c]\ntable = 't'\n{cube}"));
        eventually(|| {
            self.rows("SELECT count(*) FROM system.rollups WHERE state = 'building'", "")
                == json!([[0]])
        });
    }

    fn load(&self, csv: &str) {
        self.server.ok("POST /v1/tables/t/rows", csv);
    }

    fn rows(&self, sql: &str, options: &str) -> Value {
        self.server.ok(&format!("POST /v1/sql?{options}"), sql)["rows"].take()
    }

    fn plan(&self, sql: &str, options: &str) -> String {
        self.rows(&format!("EXPLAIN {sql}"), options).to_string()
    }

    /// From a rollup, from the scan, and from the partial cache.
    #[track_caller]
    fn gives(&self, sql: &str, expected: Value) {
        assert!(self.plan(sql, "").contains("rollup=["), "{}", self.plan(sql, ""));
        for options in ["", "rollups=off&cache=off", "rollups=off", "rollups=off"] {
            assert_eq!(self.rows(sql, options), expected, "{sql} with {options}");
        }
    }
}

#[test]
fn a_replaced_row_counts_once() {
    let live = Live::new("k,g,x\nk,a,10\n", "--key k", "rollups = [['g']]");
    for (row, group, sum) in [("k,a,10", "a", 10), ("k,a,7", "a", 7), ("k,b,7", "b", 7)] {
        live.load(&format!("k,g,x\n{row}\n"));
        live.gives("SELECT g, sum(x), count(*) FROM t GROUP BY g", json!([[group, sum, 1]]));
    }
}

#[test]
fn a_total_does_not_creep() {
    let live = Live::new("k,g,x\na,g,1\nb,g,5\n", "--key k", "rollups = [['g']]");
    for flip in 0..1000 {
        let (value, sum) = if flip % 2 == 0 { ("", 1) } else { ("5", 6) };
        live.load(&format!("k,g,x\nb,g,{value}\n"));
        assert_eq!(live.rows("SELECT sum(x) FROM t", ""), json!([[sum]]));
    }
    assert_eq!(live.rows("SELECT hits FROM system.rollups", ""), json!([[1000]]));
}

#[test]
fn a_correction_leaves_no_residue() {
    let live =
        Live::new("k,g,x,v\na,g,1e20,1e20;1e20\nb,g,1,1;2\n", "--key k", "rollups = [['g']]");
    live.gives("SELECT sum(x), sum(v) FROM t", json!([[1e20, [1e20, 1e20]]]));
    live.server.ok("DELETE /v1/tables/t/rows?key=k=a", "");
    live.gives("SELECT sum(x), sum(v), max(x) FROM t", json!([[1.0, [1.0, 2.0], 1.0]]));
}

#[test]
fn means_and_counts_come_from_the_rows() {
    let live = Live::new("g,x,v\na,1000,1;2\na,853,\nb,700,3;4\nb,,\n", "", "rollups = [['g']]");
    live.gives(
        "SELECT avg(x), count(x), count(*), avg(v) FROM t",
        json!([[851.0, 3, 4, [2.0, 3.0]]]),
    );
    live.gives("SELECT count(DISTINCT g), min(x) FILTER (WHERE g = 'a') FROM t", json!([[2, 853]]));
    live.gives("SELECT count(x), sum(x) FROM t WHERE g = 'z'", json!([[0, null]]));
}

#[test]
fn a_late_version_of_a_cell_does_not_enter_a_rollup() {
    let space = Workspace::new();
    space.apply("tables.d.from = [{ column = 'c', fields = ['g', 'x:int'] }]\ncubes.c = { table = 'd', rollups = [['g']] }");
    let live = Live { server: Server::start(&space), space };
    eventually(|| live.rows("SELECT state FROM system.rollups", "") == json!([["ready"]]));
    for ref_key in [1, 3, 2] {
        live.server.put(1, "c", ref_key, json!({"g": "a", "x": ref_key}));
    }
    live.gives("SELECT sum(x) FROM d", json!([[3]]));
}

#[test]
fn the_smallest_rollup_that_can_answer_does() {
    let cube = "rollups = [['a', 'b'], ['a']]\nmeasures.m = 'sum(v * q)'";
    let live = Live::new("a,b,c,q,v\nx,1,z,2,1;2\nx,2,z,3,1;1\n", "", cube);
    for (sql, options, rollup) in [
        ("SELECT sum(q * v) FROM t", "", Some("c.a]")),
        (
            "SELECT upper(a), avg(v * q) FROM t WHERE b > 1 GROUP BY ROLLUP (upper(a))",
            "",
            Some("c.a+b]"),
        ),
        ("SELECT sum(v * q) FROM t", "rollups=off", None),
        ("SELECT sum(v) FROM t", "", None),
        ("SELECT sum(v * q) FROM t WHERE c = 'z'", "", None),
        ("SELECT sum(b) FROM t", "", None),
    ] {
        let plan = live.plan(sql, options);
        assert_eq!(
            plan.split_once("rollup=[").map(|(_, rest)| &rest[..=rest.find(']').unwrap()]),
            rollup,
            "{plan}"
        );
    }
    live.gives("SELECT sum(v * q) FROM t WHERE b = (SELECT max(b) FROM t)", json!([[[3.0, 3.0]]]));
    let listed = "SELECT name, groups, bytes > 0, hits FROM system.rollups";
    let before = live.rows(listed, "");
    assert_eq!(before, json!([["c.a+b", 2, true, 2], ["c.a", 1, true, 0]]));
    live.apply(&format!("{cube}\ntitle = 'Renamed'"));
    assert_eq!(live.rows(listed, ""), before);
}

#[test]
fn a_rollup_that_fails_on_a_row_stands_aside_until_it_is_mended() {
    let live = Live::new(
        "k,g,n\na,x,2\nb,y,5\n",
        "--key k",
        "rollups = [['g']]\nmeasures.m = 'sum(10 / n)'",
    );
    live.load("k,g,n\nb,y,0\n");
    assert_eq!(live.rows("SELECT sum(10 / n) FROM t WHERE g = 'x'", ""), json!([[5]]));
    live.server.fails("POST /v1/sql", "SELECT sum(10 / n) FROM t", 400, "division by zero");
    assert_eq!(live.rows("SELECT state FROM system.rollups", ""), json!([["failed"]]));
    live.load("k,g,n\nb,y,1\n");
    eventually(|| live.rows("SELECT state FROM system.rollups", "") == json!([["ready"]]));
    live.gives("SELECT sum(10 / n) FROM t", json!([[15]]));
}

#[test]
fn a_rollup_forgets_the_groups_that_have_gone() {
    let rows = |round: usize| {
        format!("k,g\n{}", String::from_iter((0..700).map(|k| format!("{k},g{round}-{k}\n"))))
    };
    let live = Live::new(&rows(0), "--key k", "rollups = [['g']]");
    let sizes = Vec::from_iter((1..9).map(|round| {
        live.load(&rows(round));
        live.gives("SELECT count(*), min(g) FROM t", json!([[700, format!("g{round}-0")]]));
        live.rows("SELECT bytes FROM system.rollups", "")[0][0].as_u64().unwrap()
    }));
    assert_eq!(sizes[..4].iter().max(), sizes[4..].iter().max(), "{sizes:?}");
}

#[test]
fn only_what_changed_is_computed_again() {
    // Each day is a segment, too large to be merged with the next.
    let day = |day: u32| {
        format!(
            "id,day,x\n{}",
            String::from_iter((0..9000).map(|n| format!("{day}-{n},2026-03-0{day},1\n")))
        )
    };
    let live = Live::new(&day(1), "--key id", "");
    for later in 2..=4 {
        live.rows("SELECT count(*) FROM t", "cache=off");
        live.load(&day(later));
    }
    let sum = |range: &str, options, expected: i64| {
        let counts = || {
            live.rows("SELECT hits, misses FROM system.caches WHERE name = 'partials'", "")[0]
                .take()
        };
        let before = counts();
        assert_eq!(
            live.rows(&format!("SELECT sum(x) FROM t WHERE day BETWEEN {range}"), options),
            json!([[expected]])
        );
        [0, 1].map(|at| counts()[at].as_i64().unwrap() - before[at].as_i64().unwrap())
    };
    let (early, late) = ("'2026-03-01' AND '2026-03-03'", "'2026-03-02' AND '2026-03-04'");
    assert_eq!(sum(early, "", 27_000), [0, 3]);
    assert_eq!(sum(late, "", 27_000), [2, 1]);
    live.load("id,day,x\n3-0,2026-03-03,8\n");
    assert_eq!(sum(late, "", 27_007), [2, 2]);
    assert_eq!(sum(late, "cache=off", 27_007), [0, 0]);
}

#[test]
fn a_key_that_is_small_in_each_segment_can_be_the_largest() {
    let live = Live::new("k,x\nsteady,0\n", "", "rollups = [['k']]");
    for round in 0..4 {
        let rows = String::from_iter(
            (0..9000).map(|n| format!("r{round}-{},{}\n", n % 9, i32::from(n < 90))),
        );
        live.load(&format!("k,x\nsteady,3\n{rows}"));
    }
    live.gives(
        "SELECT k, sum(x) AS s FROM t GROUP BY k ORDER BY s DESC LIMIT 1",
        json!([["steady", 12]]),
    );
    let top = live
        .server
        .ok("GET /v1/cubes/c/query?measures=x_sum&by=k&order=-x_sum&limit=1&rollups=off", "");
    assert_eq!(top["rows"], json!([["steady", 12]]));
}

#[test]
fn a_kept_plan_is_not_used_once_it_would_be_refused() {
    let live = Live::new("d,v\n2026-03-01,1;2\n", "--slicer d", "");
    let latest = || live.server.ok("GET /v1/cubes/t/query?measures=v_sum", "");
    assert_eq!(
        (live.rows("SELECT sum(v) FROM t", ""), latest()["rows"].take()),
        (json!([[[1.0, 2.0]]]), json!([[[1.0, 2.0]]]))
    );
    live.load("d,v\n2026-03-02,5;6\n");
    live.server.refuses("SELECT sum(v) FROM t", "would mix vectors");
    assert_eq!(
        (latest()["rows"].take(), latest()["slicers"].take()),
        (json!([[[5.0, 6.0]]]), json!({"d": "2026-03-02"}))
    );
}

#[test]
fn corrections_that_arrive_during_large_merges_all_count() {
    let row = |k: usize, x: usize| {
        format!("{k},g{},{}\n", (k + x) % 3, vec![x.to_string(); 2000].join(";"))
    };
    let rows = |keys: std::ops::Range<usize>, x| {
        format!("k,g,v\n{}", String::from_iter(keys.map(|k| row(k, x))))
    };
    let live = Live::new(&rows(0..120, 0), "--key k", "rollups = [['g']]");
    for step in 0..48 {
        live.load(&rows(step % 12 * 10..step % 12 * 10 + 10, step / 12 + 1));
        live.gives(
            "SELECT sum(v)[2000], count(*) FROM t",
            json!([[10.0 * (step + 1) as f64, 120]]),
        );
    }
}
