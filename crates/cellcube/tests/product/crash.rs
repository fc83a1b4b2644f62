//! A load that is killed leaves the table whole: old or new, and never some of each.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Instant;

use cellcube::arrow::array::{ArrayRef, FixedSizeListArray, Float64Array, Int64Array};
use cellcube::arrow::datatypes::{DataType, Field};

use crate::workspace::Workspace;

/// Enough that the load is staged in several transactions.
const ROWS: i64 = 1_100;
const LENGTH: usize = 8_000;
const KILLS: u32 = 6;

#[test]
fn a_killed_load_leaves_the_table_old_or_new() {
    let space = Workspace::new();
    let values = Arc::new(Float64Array::from_value(1.0, ROWS as usize * LENGTH));
    let field = Field::new_list_field(DataType::Float64, true).into();
    let vectors: ArrayRef = Arc::new(FixedSizeListArray::new(field, LENGTH as i32, values, None));
    space.parquet(
        "in.parquet",
        [("k", Arc::new(Int64Array::from_iter_values(0..ROWS)) as _), ("v", vectors)],
    );
    let load = |round: u32| format!("load t in.parquet --key k --set round={round}");
    let start = Instant::now();
    space.run(&load(0));
    let whole_load = start.elapsed();

    let (mut committed, mut killed_while_staged) = (0, 0);
    for round in 1..=KILLS {
        let staged = || {
            let files = std::fs::read_dir(space.path("cellcube-data")).unwrap();
            let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
            names.filter(|name| name.starts_with("load-")).collect::<Vec<_>>()
        };
        let left_over = staged();
        let mut loader = space.command(&load(round)).stdout(Stdio::null()).spawn().unwrap();
        // The kills are spread from the first staged cell to about the commit.
        while staged().iter().all(|name| left_over.contains(name))
            && loader.try_wait().unwrap().is_none()
        {
            std::thread::yield_now();
        }
        std::thread::sleep(whole_load * (round - 1) / KILLS * 3 / 4);
        loader.kill().unwrap();
        let acknowledged = loader.wait().unwrap().success();

        let found = space.rows("SELECT round, count(*), array_min(sum(v)) FROM t GROUP BY round");
        let whole = |round| format!("{round},{ROWS},{ROWS}.0");
        if found == whole(round) {
            committed = round;
        } else {
            assert_eq!((found, acknowledged), (whole(committed), false));
            killed_while_staged += 1;
        }
    }
    assert!(killed_while_staged > 0, "no kill landed inside a load");

    space.run(&load(99));
    let files = std::fs::read_dir(space.path("cellcube-data")).unwrap();
    let names: Vec<_> =
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    assert!(!names.iter().any(|name| name.starts_with("load-")), "not swept: {names:?}");
}
