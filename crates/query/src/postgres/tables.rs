//! The tables of `pg_catalog` that have rows, and its functions that are no constants.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, FieldRef, Int64Type, SchemaRef};
use cellcube_cube::Snapshot;
use datafusion::catalog::{MemTable, MemorySchemaProvider, SchemaProvider};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};

use super::types::{FACTS, PgType};
use super::{SCHEMA, SETTINGS};
use crate::catalog::{CATALOG, SCHEMA as PUBLIC};

pub(super) const FILLED: [&str; 8] = [
    "pg_attribute",
    "pg_class",
    "pg_database",
    "pg_namespace",
    "pg_roles",
    "pg_settings",
    "pg_tables",
    "pg_type",
];

const CATALOG_OID: i64 = 11;
const PUBLIC_OID: i64 = 2200;
const OWNER_OID: i64 = 10;
const FIRST_TABLE_OID: i64 = 16_384;

/// Columns that differ by row, and then those that do not: a value, and the names that have it.
type Columns = (Vec<(&'static str, ArrayRef)>, Vec<(ScalarValue, &'static str)>);

struct Relation {
    oid: i64,
    name: String,
    kind: &'static str,
    schema: SchemaRef,
}

pub(crate) fn tables<'a>(
    store: &Snapshot,
    wanted: impl Iterator<Item = &'a str>,
) -> Result<Arc<dyn SchemaProvider>> {
    let schema = MemorySchemaProvider::new();
    for name in BTreeSet::from_iter(wanted).into_iter().filter(|name| FILLED.contains(name)) {
        let (mut columns, constants) = columns(name, &relations(store));
        for (value, names) in constants {
            let values = value.to_array_of_size(columns[0].1.len())?;
            columns.extend(names.split(' ').map(|name| (name, values.clone())));
        }
        let batch = RecordBatch::try_from_iter(columns)?;
        let table = MemTable::try_new(batch.schema(), vec![vec![batch]])?;
        schema.register_table(name.to_owned(), Arc::new(table))?;
    }
    Ok(Arc::new(schema))
}

/// An oid follows from the name alone, since a client uses it in its next query.
fn relations(store: &Snapshot) -> Vec<Relation> {
    let own = store.tables.iter().map(|(name, info)| (name, "r", info.schema.arrow()));
    let outside = store.model.sources.iter().map(|(name, source)| (name, "f", source.arrow()));
    let mut taken = BTreeSet::new();
    let relation = |(name, kind, schema): (&String, _, _)| {
        let hash =
            name.bytes().fold(0, |hash: i64, byte| (hash * 131 + i64::from(byte)) % 1_000_000_007);
        let oid = (FIRST_TABLE_OID + hash..).find(|&oid| taken.insert(oid)).expect("some is free");
        Relation { oid, name: name.clone(), kind, schema }
    };
    own.chain(outside).map(relation).collect()
}

fn columns(table: &str, all: &[Relation]) -> Columns {
    let (no, yes, null) =
        (ScalarValue::from(false), ScalarValue::from(true), ScalarValue::Utf8(None));
    let no_list = ScalarValue::new_null_list(DataType::Utf8, true, 1);
    let (int, text) =
        (|value: i64| ScalarValue::from(value), |value: &str| ScalarValue::from(value));
    match table {
        "pg_class" => (
            vec![
                ("oid", ints(all.iter().map(|own| own.oid))),
                ("relname", texts(all.iter().map(|own| &own.name))),
                ("relkind", texts(all.iter().map(|own| own.kind))),
                ("relnatts", ints(all.iter().map(|own| own.schema.fields().len() as i64))),
            ],
            vec![
                (int(PUBLIC_OID), "relnamespace"),
                (int(OWNER_OID), "relowner"),
                (int(-1), "reltuples"),
                (
                    int(0),
                    "reltype reloftype relam relfilenode reltablespace relpages reltoastrelid relchecks",
                ),
                (
                    no,
                    "relhasindex relisshared relhasrules relhastriggers relhassubclass relrowsecurity relforcerowsecurity relispartition",
                ),
                (yes, "relispopulated"),
                (text("p"), "relpersistence"),
                (text("d"), "relreplident"),
                (null, "relpartbound"),
                (no_list, "relacl reloptions"),
            ],
        ),
        "pg_attribute" => {
            let fields = all.iter().flat_map(|own| {
                own.schema.fields().iter().zip(1..).map(|(field, place)| (own.oid, place, field))
            });
            let fields: Vec<(i64, i64, &FieldRef)> = fields.collect();
            let of_type = |figure: fn(PgType) -> i64| {
                ints(fields.iter().map(|own| figure(PgType::of(own.2.data_type()))))
            };
            (
                vec![
                    ("attrelid", ints(fields.iter().map(|own| own.0))),
                    ("attnum", ints(fields.iter().map(|own| own.1))),
                    ("attname", texts(fields.iter().map(|own| own.2.name()))),
                    ("atttypid", of_type(|own| own.oid().into())),
                    ("atttypmod", of_type(|own| own.modifier().into())),
                    ("attlen", of_type(|own| own.size().into())),
                    ("attndims", of_type(|own| own.is_array.into())),
                ],
                vec![
                    (no, "attnotnull atthasdef attisdropped"),
                    (yes, "attislocal"),
                    (int(0), "attcollation attinhcount"),
                    (int(-1), "attstattarget"),
                    (text(""), "attidentity attgenerated attcompression"),
                    (text("p"), "attstorage"),
                    (no_list, "attacl attoptions attfdwoptions"),
                ],
            )
        }
        "pg_type" => {
            let both = || FACTS.iter().flat_map(|facts| [(facts, false), (facts, true)]);
            let oid = |one: fn(&_) -> u32, array: fn(&_) -> u32| {
                ints(both().map(|(facts, is_array)| {
                    if is_array { array(facts) } else { one(facts) }.into()
                }))
            };
            let pick =
                |array: &'static str,
                 one: fn(&(_, _, _, _, &'static str, _, _)) -> &'static str| {
                    texts(both().map(|(facts, is_array)| if is_array { array } else { one(facts) }))
                };
            (
                vec![
                    ("oid", oid(|own| own.1, |own| own.2)),
                    ("typarray", oid(|own| own.2, |_| 0)),
                    ("typelem", oid(|_| 0, |own| own.1)),
                    (
                        "typname",
                        texts(both().map(|(own, is_array)| {
                            format!("{}{}", if is_array { "_" } else { "" }, own.5)
                        })),
                    ),
                    (
                        "typlen",
                        ints(
                            both().map(|(own, is_array)| if is_array { -1 } else { own.3.into() }),
                        ),
                    ),
                    ("typcategory", pick("A", |own| own.4)),
                    ("typinput", pick("array_in", |_| "textin")),
                ],
                vec![
                    (int(CATALOG_OID), "typnamespace"),
                    (int(OWNER_OID), "typowner"),
                    (int(0), "typrelid typbasetype typndims typcollation"),
                    (int(-1), "typtypmod"),
                    (text("b"), "typtype"),
                    (text(","), "typdelim"),
                    (no, "typnotnull"),
                    (yes, "typisdefined"),
                    (null, "typdefault"),
                ],
            )
        }
        "pg_namespace" => (
            vec![("oid", ints([CATALOG_OID, PUBLIC_OID])), ("nspname", texts([SCHEMA, PUBLIC]))],
            vec![(int(OWNER_OID), "nspowner"), (no_list, "nspacl")],
        ),
        "pg_database" => (
            vec![("datname", texts([CATALOG]))],
            vec![
                (int(1), "oid"),
                (int(OWNER_OID), "datdba"),
                (int(6), "encoding"),
                (text("C"), "datcollate datctype"),
                (text("c"), "datlocprovider"),
                (null, "daticulocale"),
                (no, "datistemplate"),
                (yes, "datallowconn"),
                (no_list, "datacl"),
            ],
        ),
        "pg_roles" => (
            vec![("rolname", texts([CATALOG]))],
            vec![
                (int(OWNER_OID), "oid"),
                (int(-1), "rolconnlimit"),
                (yes, "rolinherit rolcanlogin"),
                (no, "rolsuper rolcreaterole rolcreatedb rolreplication rolbypassrls"),
                (null, "rolvaliduntil"),
            ],
        ),
        "pg_tables" => (
            vec![(
                "tablename",
                texts(all.iter().filter(|own| own.kind == "r").map(|own| &own.name)),
            )],
            vec![
                (text(PUBLIC), "schemaname"),
                (text(CATALOG), "tableowner"),
                (no, "hasindexes hasrules hastriggers"),
            ],
        ),
        _ => (
            vec![
                ("name", texts(SETTINGS.map(|own| own.0))),
                ("setting", texts(SETTINGS.map(|own| own.1))),
            ],
            Vec::new(),
        ),
    }
}

fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn texts(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(Vec::from_iter(values)))
}

pub(crate) fn register(state: &mut SessionState) -> Result<()> {
    let format_type = |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let [oids, modifiers] = [0, 1].map(|at| arrays[at].as_primitive::<Int64Type>());
        let name = |(oid, modifier): (Option<i64>, Option<i64>)| {
            Some(PgType::of_oid(oid?.try_into().ok()?)?.name(modifier.unwrap_or(-1)))
        };
        Ok(ColumnarValue::Array(Arc::new(StringArray::from_iter(
            oids.iter().zip(modifiers).map(name),
        ))))
    };
    let to_regtype = |arguments: &[ColumnarValue]| {
        let names = ColumnarValue::values_to_arrays(arguments)?.remove(0);
        let oid = |name: Option<&str>| {
            let name = name?.trim_start_matches("pg_catalog.");
            Some(i64::from(FACTS.iter().find(|facts| facts.5 == name || facts.6 == name)?.1))
        };
        Ok(ColumnarValue::Array(Arc::new(Int64Array::from_iter(
            names.as_string::<i32>().iter().map(oid),
        ))))
    };
    let (whole, text, fixed) = (DataType::Int64, DataType::Utf8, Volatility::Immutable);
    for function in [
        create_udf(
            "format_type",
            vec![whole.clone(); 2],
            text.clone(),
            fixed,
            Arc::new(format_type),
        ),
        create_udf("to_regtype", vec![text], whole, fixed, Arc::new(to_regtype)),
    ] {
        state.register_udf(Arc::new(function))?;
    }
    Ok(())
}
