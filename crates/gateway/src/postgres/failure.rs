//! Errors, with the codes (SQLSTATE) by which drivers tell them apart.

use std::io;

use axum::http::StatusCode;
use cellcube_query::QueryError;

use crate::problem::Problem;

pub(super) type Result<T> = std::result::Result<T, Failure>;

pub(super) const UNSUPPORTED: &str = "0A000";
pub(super) const PROTOCOL_BROKEN: &str = "08P01";
pub(super) const BAD_VALUE: &str = "22023";
pub(super) const OVER_LIMIT: &str = "54000";
pub(super) const CANCELLED: &str = "57014";

#[derive(Debug)]
pub(super) struct Failure {
    pub code: &'static str,
    pub message: String,
    /// What HTTP would have said, for the log.
    pub status: u16,
    /// The connection cannot go on.
    pub is_fatal: bool,
}

impl Failure {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), status: 400, is_fatal: false }
    }

    pub fn fatal(self) -> Self {
        Self { is_fatal: true, ..self }
    }

    pub fn cancelled() -> Self {
        Self { status: 499, ..Self::new(CANCELLED, "the query was cancelled, as its client asked") }
    }
}

pub(super) fn fields(severity: &str, code: &str, message: &str) -> Vec<(u8, String)> {
    let all = [(b'S', severity), (b'V', severity), (b'C', code), (b'M', message)];
    all.map(|(tag, text)| (tag, text.replace('\0', "\\0"))).into()
}

impl From<Problem> for Failure {
    fn from(Problem { status, detail, is_too_slow, .. }: Problem) -> Self {
        let code = match status {
            _ if is_too_slow => CANCELLED,
            StatusCode::UNAUTHORIZED => "28P01",
            StatusCode::FORBIDDEN => "42501",
            StatusCode::NOT_FOUND => "42704",
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => "53000",
            StatusCode::INSUFFICIENT_STORAGE => "53100",
            StatusCode::BAD_GATEWAY => "HV000",
            status if status.is_client_error() => "42000",
            _ => "XX000",
        };
        Self { status: status.as_u16(), ..Self::new(code, detail) }
    }
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Self {
        Problem::from(error).into()
    }
}

impl From<arrow::error::ArrowError> for Failure {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new("22000", format!("a value has no form in Postgres: {error}; cast it to text"))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { status: 499, ..Self::new("08006", error.to_string()).fatal() }
    }
}
