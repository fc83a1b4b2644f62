//! Outside tables, as the model keeps them. A secret stays `${NAME}` here.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{self, Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::field::Field;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceSpec {
    /// For a file on this machine, its whole path.
    pub url: String,
    pub kind: SourceKind,
    /// A path is what the source calls the column.
    pub columns: Vec<Field>,
    pub ttl_ms: u64,
    pub timeout_ms: u64,
    pub max_bytes: usize,
    /// So many failures in a row open its circuit breaker, for this long.
    pub failures: u32,
    pub pause_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceKind {
    /// The parts of the table's name.
    Postgres(Vec<String>),
    Mysql(Vec<String>),
    Parquet,
    Csv(Spelling),
    Http(Box<Service>),
}

/// As the flags of `load` of the same names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spelling {
    pub delimiter: Option<String>,
    pub decimal: Option<String>,
    pub date_order: Option<String>,
}

/// JSON over HTTP.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    pub headers: BTreeMap<String, String>,
    /// The path to the array of rows, if a reply has several arrays.
    pub rows: Option<Vec<String>>,
    pub paging: Paging,
    /// For columns, the parameters that take their wanted values.
    pub filters: BTreeMap<String, String>,
    /// A column of `filters` without whose values it cannot be asked.
    pub key: Option<String>,
    /// The most values in one call.
    pub batch: usize,
    /// A parameter is given once for each value, and not once with commas.
    pub repeat: bool,
    /// The parameter that takes the wanted fields.
    pub select: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Paging {
    /// By a `Link` header, or a URL in `next`.
    #[default]
    Usual,
    /// One reply has all, whatever it seems to say.
    None,
    /// By what is at this path of the reply: a URL, or else a value for the parameter `cursor`.
    Next { path: Vec<String>, cursor: Option<String> },
    /// This parameter counts pages, until one is empty.
    Page(String),
    /// This one counts rows.
    Offset(String),
}

impl SourceSpec {
    pub fn arrow(&self) -> SchemaRef {
        let field = |column: &Field| datatypes::Field::new(&column.name, column.kind.arrow(), true);
        Arc::new(Schema::new(self.columns.iter().map(field).collect::<Fields>()))
    }

    pub fn service(&self) -> Option<&Service> {
        if let SourceKind::Http(service) = &self.kind { Some(service) } else { None }
    }
}
