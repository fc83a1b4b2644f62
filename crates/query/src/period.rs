//! The time that one run of a job is for, as parameters of its SQL.

use cellcube_cube::ColumnType;
use chrono::{DateTime, NaiveDate, SecondsFormat};

use crate::error::QueryError;
use crate::question::Bound;
use crate::sql::{self, Parameter, ParameterType};

pub(crate) const PARAMETERS: [(&str, ColumnType); 3] = [
    ("date", ColumnType::Date),
    ("start", ColumnType::TimestampTz),
    ("end", ColumnType::TimestampTz),
];

/// From `start` up to `end`, in microseconds since 1970.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    /// The day on which it starts, where its schedule is.
    pub date: NaiveDate,
    pub start: i64,
    pub end: i64,
}

impl Period {
    pub fn bind(&self, sql: &str) -> Bound {
        let instant = |micros| {
            let time = DateTime::from_timestamp_micros(micros).unwrap_or_default();
            time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
        };
        let values = [self.date.to_string(), instant(self.start), instant(self.end)];
        let parameter = |((name, kind), value): ((&str, _), _)| Parameter {
            name: name.to_owned(),
            of: ParameterType { kind, is_list: false },
            values: vec![Some(value)],
        };
        let parameters = PARAMETERS.into_iter().zip(values).map(parameter).collect();
        Bound { sql: sql.to_owned(), parameters, is_postgres: false }
    }

    /// A condition, with the values written in.
    pub fn fill(&self, condition: &str) -> Result<String, QueryError> {
        sql::bound_condition(condition, &self.bind("").parameters)
    }
}
