//! Random loads against a list of rows that is too simple to be wrong.

use std::collections::BTreeMap;

use cellcube::{Database, LoadOptions};
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::sql::Session;

#[derive(Clone, Debug, PartialEq)]
struct Row {
    day: u8,
    id: u8,
    desk: Option<u8>,
    weight: Option<i8>,
    vector: Option<[i8; 3]>,
}

#[derive(Clone, Copy, Debug)]
enum Replace {
    Day(u8),
    Desk(u8),
}

impl Replace {
    fn covers(self, row: &Row) -> bool {
        match self {
            Self::Day(day) => row.day == day,
            Self::Desk(desk) => row.desk == Some(desk),
        }
    }
}

fn any_load() -> impl Strategy<Value = (Vec<Row>, Option<Replace>)> {
    let values = (option::weighted(0.9, 0..3_u8), any::<Option<i8>>(), any::<Option<[i8; 3]>>());
    let replace = prop_oneof![(0..2_u8).prop_map(Replace::Day), (0..3_u8).prop_map(Replace::Desk)];
    (btree_map((0..2_u8, 0..12_u8), values, 0..14), option::weighted(0.3, replace)).prop_map(
        |(rows, replace)| {
            let rows = rows.into_iter().map(|((day, id), (desk, weight, vector))| Row {
                day,
                id,
                desk,
                weight,
                vector,
            });
            (
                rows.filter(|row| replace.is_none_or(|replace| replace.covers(row))).collect(),
                replace,
            )
        },
    )
}

fn or<T: ToString>(value: Option<T>, absent: &str) -> String {
    value.map_or(absent.to_owned(), |value| value.to_string())
}

fn load(session: &Session, database: &Database, rows: &[Row], options: &LoadOptions) -> [u64; 4] {
    let line = |Row { day, id, desk, weight, vector }: &Row| {
        let vector = vector.map(|[a, b, c]| format!("{a};{b};{c}"));
        format!("{day},{id},{},{},{}\n", or(*desk, ""), or(*weight, ""), or(vector, ""))
    };
    let csv = format!("day,id,desk,weight,v\n{}", rows.iter().map(line).collect::<String>());
    let report =
        database.load("t", &[session.space.file("in.csv", csv).path("in.csv")], options).unwrap();
    [report.added, report.changed, report.unchanged, report.removed]
}

const QUERY: &str =
    "SELECT day, desk, count(*), sum(weight), sum(v * weight), min(v) FILTER (WHERE id > 3)
                     FROM t WHERE id <> 7 GROUP BY day, desk ORDER BY day, desk NULLS FIRST";

fn expected(model: &[Row]) -> Vec<Vec<String>> {
    let mut groups: BTreeMap<_, Vec<&Row>> = BTreeMap::new();
    for row in model.iter().filter(|row| row.id != 7) {
        groups.entry((row.day, row.desk)).or_default().push(row);
    }
    let shown =
        |vector: Option<[i64; 3]>| or(vector.map(|[a, b, c]| format!("[{a},{b},{c}]")), "NULL");
    let group = |((day, desk), rows): ((u8, Option<u8>), Vec<&Row>)| {
        let weights = rows.iter().filter_map(|row| row.weight.map(i64::from));
        let weighted = rows.iter().filter_map(|row| row.vector.zip(row.weight));
        let weighted =
            weighted.map(|(vector, weight)| vector.map(|x| i64::from(x) * i64::from(weight)));
        let later =
            rows.iter().filter(|row| row.id > 3).filter_map(|row| Some(row.vector?.map(i64::from)));
        vec![
            day.to_string(),
            or(desk, "NULL"),
            rows.len().to_string(),
            or(weights.reduce(|a, b| a + b), "NULL"),
            shown(weighted.reduce(|a, b| [0, 1, 2].map(|i| a[i] + b[i]))),
            shown(later.reduce(|a, b| [0, 1, 2].map(|i| a[i].min(b[i])))),
        ]
    };
    groups.into_iter().map(group).collect()
}

fn options(keyed: bool) -> LoadOptions {
    let mut options = LoadOptions::default();
    options.key.extend(keyed.then(|| "id".to_owned()));
    options.slicers = vec!["day".to_owned()];
    let types = [("desk", "text"), ("weight", "int"), ("v", "f64[]")];
    options.types = types.map(|(column, kind)| (column.to_owned(), kind.to_owned())).into();
    options
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_cube_a_plain_scan_and_a_restart_agree_with_the_model(
        keyed: bool, databases in 1..=2_usize, loads in vec(any_load(), 1..14),
    ) {
        let mut session = Session::new(databases);
        let writer = Database::open(session.space.path("store")).unwrap();
        let mut model = vec![Row { day: 0, id: 0, desk: None, weight: None, vector: None }];
        let mut options = options(keyed);
        load(&session, &writer, &model, &options);
        for (rows, replace) in loads {
            options.replace = replace.map(|replace| match replace {
                Replace::Day(day) => format!("day = {day}"),
                Replace::Desk(desk) => format!("desk = '{desk}'"),
            });
            let overwritten = |old: &Row| keyed && rows.iter().any(|new| (new.day, new.id) == (old.day, old.id));
            let matched = model.iter().filter(|old| overwritten(old)).count();
            let unchanged = model.iter().filter(|old| keyed && rows.contains(old)).count();
            let before = model.len();
            model.retain(|old| !overwritten(old) && !replace.is_some_and(|replace| replace.covers(old)));
            let counts = [rows.len() - matched, matched - unchanged, unchanged, before - model.len() - matched];
            prop_assert_eq!(load(&session, &writer, &rows, &options), counts.map(|count| count as u64));
            model.extend(rows);
            prop_assert_eq!(session.rows(QUERY, false).unwrap(), expected(&model));
        }
        prop_assert_eq!(session.rows(QUERY, true).unwrap(), expected(&model));
        session.database = Database::open(session.space.path("store")).unwrap();
        prop_assert_eq!(session.rows(QUERY, false).unwrap(), expected(&model));
    }
}

#[test]
fn a_value_that_flips_a_thousand_times_never_creeps() {
    let (session, options) = (Session::new(1), options(true));
    for flip in 0..1000 {
        let weight = (flip % 2 == 0).then_some(5);
        load(
            &session,
            &session.database,
            &[Row { day: 0, id: 0, desk: None, weight, vector: None }],
            &options,
        );
        assert_eq!(
            session.rows("SELECT sum(weight) FROM t", false).unwrap(),
            [[or(weight, "NULL")]]
        );
    }
    // Dead rows go, and with them the words of their dictionaries.
    let snapshot =
        session.database.internals().0.cube().snapshot(&["t".to_owned()].into()).unwrap();
    assert_eq!(snapshot.loaded["t"].open_segments().count(), 1);
}

#[test]
fn loads_side_by_side_are_each_seen_whole() {
    let session = Session::new(2);
    let write = |writer: i8| {
        let own = Session::new(1);
        let database = Database::open(session.space.path("store")).unwrap();
        let mut options = options(true);
        options.replace = Some("true".to_owned());
        for round in 0..10 {
            // Each writer has keys of its own, which the other's replacement must remove.
            let row = |id| Row {
                day: 0,
                id: id + 10 * writer as u8,
                desk: None,
                weight: Some(10 * writer + round),
                vector: None,
            };
            load(&own, &database, &(0..10).map(row).collect::<Vec<_>>(), &options);
        }
    };
    write(0);
    std::thread::scope(|scope| {
        let writers = [1, 2].map(|writer| scope.spawn(move || write(writer)));
        let mut done = false;
        while !done {
            done = writers.iter().all(|writer| writer.is_finished());
            let seen =
                session.rows("SELECT count(*), count(DISTINCT weight) FROM t", false).unwrap();
            assert_eq!(seen, [["10", "1"]]);
        }
    });
}

#[test]
fn groups_that_span_many_segments_are_merged_before_they_are_ranked() {
    let session = Session::new(1);
    // `steady` is small in every stretch of rows, and the largest of all.
    let line = |row: usize| match row % 1000 {
        0 => "steady,100,100;-1\n".to_owned(),
        _ => format!("burst{},1,1;{}\n", row / 5000, row % 7),
    };
    let file = session
        .space
        .file("in.csv", format!("k,x,v\n{}", (0..70_000).map(line).collect::<String>()));
    session.database.load("t", &[file.path("in.csv")], &LoadOptions::default()).unwrap();
    let query = "SELECT k, sum(x), sum(v), sum(v + 1) FROM t GROUP BY k ORDER BY 2 DESC, 1";
    let rows = session.rows(query, false).unwrap();
    assert_eq!(rows[0], ["steady", "7000", "[7000,-70]", "[7070,0]"]);
    assert_eq!(rows, session.rows(query, true).unwrap());
}
