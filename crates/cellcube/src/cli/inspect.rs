//! `tables` and `describe`. They read the catalog alone, so they are quick however large a table.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampSecondArray};
use cellcube::{Database, Error};
use cellcube_cube::{Snapshot, table_name};

use crate::output::Output;

pub fn tables(database: &Database, output: Output) -> Result<(), Error> {
    let snapshot = database.internals().0.cube().outline()?;
    let tables = || snapshot.tables.values();
    let rows = Int64Array::from_iter_values(tables().map(|table| table.rows as i64));
    let updated = TimestampSecondArray::from_iter_values(tables().map(|t| t.updated / 1_000_000));
    let columns = [
        ("table", texts(tables().map(|table| table.schema.name.clone()))),
        ("rows", Arc::new(rows) as ArrayRef),
        ("key", texts(tables().map(|table| table.schema.names(&table.schema.key).join(", ")))),
        ("slicers", texts(tables().map(|t| t.schema.names(&t.schema.slicers).join(", ")))),
        ("updated", Arc::new(updated.with_timezone_utc())),
    ];
    print(columns, &snapshot, output)
}

pub fn describe(database: &Database, table: &str, output: Output) -> Result<(), Error> {
    let snapshot = database.internals().0.cube().outline()?;
    let table = snapshot.info(&table_name(table)?)?;
    let (schema, ids) = (&table.schema, 0..table.schema.columns.len());
    let role = |id| match (schema.slicers.contains(&id), schema.key.contains(&id)) {
        (true, _) => "slicer".to_owned(),
        (_, true) => "key".to_owned(),
        _ => String::new(),
    };
    let length = |id| {
        let shapes = table.slices.values().filter_map(|shapes| shapes.get(&id));
        let lengths: BTreeSet<usize> = shapes.map(|shape| shape.length).collect();
        match (lengths.first(), lengths.last()) {
            (Some(least), Some(most)) if least < most => format!("{least} to {most}"),
            (only, _) => only.map(usize::to_string).unwrap_or_default(),
        }
    };
    let columns = [
        ("column", texts(schema.columns.iter().map(|column| column.name.clone()))),
        ("type", texts(schema.columns.iter().map(|column| column.kind.to_string()))),
        ("role", texts(ids.clone().map(role))),
        ("length", texts(ids.map(length))),
        ("title", texts(schema.columns.iter().map(|column| column.title.clone()))),
    ];
    print(columns, &snapshot, output)
}

fn texts(values: impl Iterator<Item = String>) -> ArrayRef {
    Arc::new(values.map(|text| Some(text).filter(|text| !text.is_empty())).collect::<StringArray>())
}

fn print(columns: [(&str, ArrayRef); 5], snapshot: &Snapshot, output: Output) -> Result<(), Error> {
    let batch = RecordBatch::try_from_iter(columns).expect("the columns are of one length");
    output.write(&batch.schema(), &snapshot.version.to_string(), [Ok(batch)].into_iter())
}
