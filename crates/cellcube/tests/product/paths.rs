//! Random loads, corrections, deletes and queries. A rollup, the partial cache, the bitmaps and a
//! plain scan must give one answer, now and at every past version.
//!
//! All amounts are whole, so that sums are exact in any order.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use cellcube::{CubeQuery, Database, Deletion, LoadOptions};
use cellcube_query::{Asking, Options, Question};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::sql::{Session, rows_of};

const MODEL: &str = r#"
[cubes.c]
table = "t"
joins = [{ table = "books", on = { book = "name" } }]
rollups = [["book", "n"], ["desk", "attrs.colour", "seen.month"], []]

[cubes.c.measures]
total = "sum(v)"
weighted = "sum(v * n) + sum(v * 2 + 1) + min(v) + max(v)"
plain = "sum(x) + sum(n * x) + count(book) + sum(price) + var_pop(x)"
last = "max(seen)"
some = "sum(x) FILTER (WHERE n > 1) + sum(n) FILTER (WHERE x > 0)"
"#;

const TESTS: [&str; 28] = [
    "book = 'a'",
    "book <> 'b'",
    "book IN ('a', 'c', 'd', 'z')",
    "book NOT IN ('a', NULL)",
    "book >= 'b'",
    "book <> 'longer than any short word'",
    "book IS NULL",
    "upper(book) LIKE 'C%'",
    "n = 2",
    "n BETWEEN 1 AND 2",
    "n IS NOT NULL",
    "n % 2 = 0",
    "3 > n",
    "id < 40",
    "x > 0",
    "x = n",
    "price < 2.5",
    "day = '2026-03-02'",
    "seen >= '2026-02-01'",
    "CAST(seen AS DATE) = '2026-01-31'",
    "array_has(tags, 'p')",
    "array_has_any(tags, ['q', 'r'])",
    "array_has_all(tags, ['p', 'q'])",
    "cardinality(tags) > 1",
    "tags IS NOT NULL",
    "attrs['colour'] = 'red'",
    "attrs['size'] IS NULL",
    "coalesce(attrs['none'], 'x') < 'y'",
];
const KEYS: [&str; 7] =
    ["book", "n", "upper(book)", "n % 2", "attrs['colour']", "CAST(seen AS DATE)", "desk"];
const MEASURES: [&str; 20] = [
    "count(*)",
    "count(x)",
    "count(book)",
    "sum(x)",
    "avg(x)",
    "min(x)",
    "max(seen)",
    "sum(price)",
    "sum(n * x)",
    "round(var_pop(x), 6)",
    "sum(x) FILTER (WHERE n > 1)",
    "sum(n) FILTER (WHERE x > 0)",
    "count(DISTINCT book)",
    "median(x)",
    "sum(v)",
    "avg(v)",
    "sum(n * v)",
    "sum(v * 2 + 1)",
    "min(v)",
    "max(v) FILTER (WHERE book = 'a')",
];

#[derive(Clone, Debug)]
enum Step {
    Load { rows: BTreeMap<u8, Value>, day: u8, replace: bool },
    Delete(&'static str),
    MoveBook(&'static str, u8),
}

fn any_row() -> impl Strategy<Value = Value> {
    let maybe = |values: Value| select(values.as_array().unwrap().clone());
    let attributes = (
        maybe(json!(["a", "a", "a", "a", "b", "c", "d", null])),
        maybe(json!([1, 1, 1, 2, 3, null])),
        maybe(json!([["p"], ["p", "q"], ["r", "r"], [], null])),
        maybe(json!([{"colour": "red"}, {"colour": "blue", "size": "S"}, {"size": "L"}, {}, null])),
        maybe(json!(["2026-01-31T23:00:00", "2026-01-31T08:00:00", "2026-02-01T00:00:00", null])),
    );
    let amounts =
        (prop::option::weighted(0.8, -9..9), 0..5, prop::option::weighted(0.9, vec(-9..9, 3)));
    (attributes, amounts).prop_map(|((book, n, tags, attrs, seen), (x, price, v))| {
        json!({"book": book, "n": n, "tags": tags, "attrs": attrs, "seen": seen, "x": x, "price": price, "v": v})
    })
}

fn any_step() -> impl Strategy<Value = Step> {
    let load = |most| {
        let parts = (btree_map(0..200_u8, any_row(), 1..most), 1..3_u8, prop::bool::weighted(0.1));
        parts.prop_map(|(rows, day, replace)| Step::Load { rows, day, replace })
    };
    prop_oneof![
        2 => load(150),
        6 => load(4),
        2 => select(&TESTS).prop_map(Step::Delete),
        1 => (select(&["a", "b", "d"]), 0..3_u8).prop_map(|(book, desk)| Step::MoveBook(book, desk)),
    ]
}

fn any_condition() -> impl Strategy<Value = String> {
    select(&TESTS).prop_map(String::from).prop_recursive(3, 5, 2, |part| {
        prop_oneof![
            (part.clone(), select(&["AND", "OR"]), part.clone())
                .prop_map(|(a, word, b)| format!("({a} {word} {b})")),
            part.prop_map(|part| format!("NOT ({part})")),
        ]
    })
}

fn any_query() -> impl Strategy<Value = String> {
    let parts =
        (subsequence(&KEYS, 0..3), subsequence(&MEASURES, 1..4), prop::option::of(any_condition()));
    (parts, any::<bool>(), select(&["JOIN", "LEFT JOIN"])).prop_map(
        |((keys, measures, condition), totals, join)| {
            let from = if keys.contains(&"desk") {
                format!("t {join} books ON book = name")
            } else {
                "t".to_owned()
            };
            let groups = match (&keys[..], totals) {
                ([], _) => String::new(),
                (_, true) => format!(", ROLLUP ({})", keys.join(", ")),
                (_, false) => format!(", {}", keys.join(", ")),
            };
            let (columns, condition) =
                ([keys, measures].concat().join(", "), condition.unwrap_or("true".into()));
            format!("SELECT day, {columns} FROM {from} WHERE {condition} GROUP BY day{groups}")
        },
    )
}

fn load(session: &Session, table: &str, lines: impl Iterator<Item = Value>, options: &LoadOptions) {
    let text: String = lines.map(|line| format!("{line}\n")).collect();
    let file = format!("{table}.jsonl");
    session.database.load(table, &[session.space.file(&file, text).path(&file)], options).unwrap();
}

fn furnished(keyed: bool) -> (Session, LoadOptions) {
    let (session, mut options) = (Session::new(1), LoadOptions::default());
    options.key = vec!["name".into()];
    load(
        &session,
        "books",
        ["a", "b", "c"].iter().map(|book| json!({"name": book, "desk": "d0"})),
        &options,
    );
    (options.key, options.slicers) =
        (Vec::from_iter(keyed.then(|| "id".into())), vec!["day".into()]);
    let types = [
        ("tags", "list"),
        ("attrs", "map"),
        ("x", "float"),
        ("price", "decimal(6,2)"),
        ("v", "f64[]"),
    ];
    options.types = types.map(|(column, kind)| (column.into(), kind.into())).into();
    let first = json!({"id": 0, "day": "2026-03-01", "book": "a", "n": 1, "tags": [], "attrs": {},
                       "seen": "2026-01-31T08:00:00", "x": 1, "price": 1, "v": [1, 2, 3]});
    load(&session, "t", [first].into_iter(), &options);
    session.database.apply(MODEL).unwrap();
    (session, options)
}

fn take(session: &Session, mut options: LoadOptions, step: Step) {
    match step {
        Step::Load { rows, day, replace } => {
            let day = format!("2026-03-0{day}");
            options.replace = replace.then(|| format!("day = '{day}'"));
            let whole = rows.into_iter().map(|(id, mut row)| {
                (row["id"], row["day"]) = (json!(id), json!(day));
                row
            });
            load(session, "t", whole, &options);
        }
        Step::Delete(test) => {
            session
                .database
                .delete("t", &Deletion::Where(format!("{test} AND id % 3 > 0")), None)
                .unwrap();
        }
        Step::MoveBook(book, desk) => {
            load(
                session,
                "books",
                [json!({"name": book, "desk": format!("d{desk}")})].into_iter(),
                &LoadOptions::default(),
            );
        }
    }
}

fn sorted(
    session: &Session,
    question: &Question,
    options: Options,
    plain: bool,
) -> Vec<Vec<String>> {
    let mut rows = session
        .ask(question.clone(), options, plain)
        .unwrap_or_else(|e| panic!("{question:?}: {e}"));
    rows.sort();
    rows
}

/// Gives the one answer.
fn on_every_path(session: &Session, question: &Question, at: &Option<String>) -> Vec<Vec<String>> {
    let options = |no_rollups, no_cache| Options {
        at: at.clone(),
        no_cache,
        no_rollups,
        ..Options::default()
    };
    let expected = sorted(session, question, options(true, true), true);
    for (no_rollups, no_cache) in [(false, true), (true, false), (true, true)] {
        let found = sorted(session, question, options(no_rollups, no_cache), false);
        assert_eq!(
            found, expected,
            "{question:?} at {at:?}, no_rollups {no_rollups}, no_cache {no_cache}"
        );
    }
    expected
}

/// A cube's figures and facets, against SQL that joins and unnests for itself.
fn check_cube(session: &Session, condition: &str, at: &Option<String>) {
    // In a cube this one means that there are tags.
    let condition = condition.replace("tags IS NOT NULL", "true");
    let condition = format!("day = '2026-03-01' AND ({condition})");
    let mut query = CubeQuery::default();
    (query.measures, query.by) = (vec!["total,count(*)".into()], vec!["desk".into()]);
    (query.filter, query.totals) = (vec![condition.clone()], true);
    let from = format!("FROM t LEFT JOIN books ON book = name WHERE {condition}");
    let plain = |sql: String| {
        sorted(session, &Question::Sql(sql), Options { at: at.clone(), ..Options::default() }, true)
    };
    let figures =
        on_every_path(session, &Question::Cube("c".into(), Asking::Figures, query.clone()), at);
    assert_eq!(
        figures,
        plain(format!(
            "SELECT desk, sum(v), count(*), grouping(desk) {from} GROUP BY ROLLUP (desk)"
        ))
    );

    query.by = vec!["desk,tags".into()];
    let facets = Question::Cube("c".into(), Asking::Facets, query);
    let tags = "unnest(CASE WHEN cardinality(tags) > 0 THEN array_distinct(tags) ELSE ['-'] END)";
    let expected = plain(format!(
        "SELECT 'desk' AS a, desk, count(*) {from} GROUP BY desk UNION ALL
         SELECT 'tags', nullif(tag, '-'), count(*) FROM (SELECT {tags} AS tag {from}) GROUP BY tag"
    ));
    assert_eq!(
        sorted(session, &facets, Options { at: at.clone(), ..Options::default() }, false),
        expected
    );
}

#[test]
fn every_path_gives_one_answer() {
    let cases = std::env::var("PROPTEST_CASES").map_or(10, |cases| cases.parse().unwrap());
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    };
    let (rollup_hits, cache_hits) = (Cell::new(0), Cell::new(0));
    let run = (any::<bool>(), vec(any_step(), 8..14), vec(any_query(), 6), any_condition());
    let outcome = TestRunner::new(config).run(&run, |(keyed, steps, queries, condition)| {
        let ((session, options), mut past) = (furnished(keyed), Vec::new());
        let queries: Vec<_> = queries.into_iter().map(Question::Sql).collect();
        for (number, step) in steps.into_iter().enumerate() {
            take(&session, options.clone(), step);
            if number % 5 == 2 {
                session.database.checkpoint().unwrap();
            }
            let version = session.database.at("now").unwrap().version();
            for query in queries.iter().skip(number % 2).step_by(2) {
                past.push((query, Some(version.clone()), on_every_path(&session, query, &None)));
            }
        }
        check_cube(&session, &condition, &None);
        check_cube(&session, &condition, &past[past.len() / 2].1);
        let restarted = Session::reopened(&session);
        for query in &queries {
            let now = |session| sorted(session, query, Options::default(), false);
            prop_assert_eq!(now(&restarted), now(&session));
        }
        for (query, at, then) in past.into_iter().step_by(5) {
            prop_assert_eq!(&on_every_path(&session, query, &at), &then);
            prop_assert_eq!(
                &sorted(&restarted, query, Options { at, ..Options::default() }, false),
                &then
            );
        }
        let count = |sql| session.rows(sql, false).unwrap()[0][0].parse::<u64>().unwrap();
        prop_assert_eq!(count("SELECT count(*) FROM system.rollups WHERE state = 'ready'"), 3);
        rollup_hits.set(rollup_hits.get() + count("SELECT sum(hits) FROM system.rollups"));
        cache_hits.set(
            cache_hits.get() + count("SELECT hits FROM system.caches WHERE name = 'partials'"),
        );
        Ok(())
    });
    outcome.unwrap_or_else(|failure| {
        panic!("{}", failure.to_string().split("minimal failing").next().unwrap())
    });
    assert!(
        rollup_hits.get() > 5 * u64::from(cases) && cache_hits.get() > 5 * u64::from(cases),
        "{rollup_hits:?} {cache_hits:?}"
    );
}

/// Each load moves one unit from a row to a row of another desk, so every committed state sums to zero.
#[test]
fn readers_beside_writers_see_only_committed_states() {
    let session = Session::new(1);
    let (database, mut options): (&Database, _) = (&session.database, LoadOptions::default());
    options.key = vec!["id".into()];
    let write = |writer: usize, pair: usize, n: i64| {
        let text =
            format!("id,desk,v\n{pair}a,d{},{n};1\n{pair}b,d{},{};1\n", n % 3, (n + 1) % 3, -n);
        let file = format!("{writer}.csv");
        database.load("t", &[session.space.file(&file, text).path(&file)], &options).unwrap()
    };
    (0..40).for_each(|pair| _ = write(0, pair, 1));
    database.apply("cubes.c = { table = 't', rollups = [['desk']] }").unwrap();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for no_rollups in [false, true] {
            let done = &done;
            scope.spawn(move || {
                loop {
                    let sql = "SELECT sum(v), sum(n) FROM (SELECT sum(v) AS v, count(*) AS n FROM t GROUP BY desk)";
                    let answer = database.ask(Question::Sql(sql.into()), Options { no_rollups, ..Options::default() });
                    assert_eq!(rows_of(answer.unwrap()), [["[0,80]", "80"]]);
                    if done.load(Ordering::Relaxed) {
                        break;
                    }
                }
            });
        }
        let correct = |writer: usize| {
            for turn in 0..60 {
                let report =
                    write(writer, (turn * 7 + writer) % 40, (1000 * writer + turn) as i64 + 2);
                assert_eq!((report.added, report.changed), (0, 2));
            }
        };
        let writers = Vec::from_iter((0..4).map(|writer| scope.spawn(move || correct(writer))));
        let ended = Vec::from_iter(writers.into_iter().map(|writer| writer.join()));
        done.store(true, Ordering::Relaxed);
        ended.into_iter().for_each(Result::unwrap);
    });
}
