//! Errors, as RFC 9457 problems.

use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use cellcube_cube::CubeError;
use cellcube_ingest::LoadError;
use cellcube_query::QueryError;
use cellcube_store::StoreError;
use serde_json::{Value, json};

#[derive(Debug)]
pub(super) struct Problem {
    status: StatusCode,
    detail: String,
    /// An object of further members.
    more: Option<Box<Value>>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), more: None }
    }

    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
    }

    pub fn with(self, members: Value) -> Self {
        Self { more: Some(Box::new(members)), ..self }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        let status = match error {
            StoreError::Invalid(_) => StatusCode::BAD_REQUEST,
            StoreError::Aborted | StoreError::StaleReceipt => StatusCode::CONFLICT,
            StoreError::Busy { .. } => StatusCode::SERVICE_UNAVAILABLE,
            StoreError::Full(_) => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl From<CubeError> for Problem {
    fn from(error: CubeError) -> Self {
        let status = match error {
            CubeError::Store(error) => return error.into(),
            CubeError::Unknown(_) => StatusCode::NOT_FOUND,
            CubeError::Conflict { .. } => StatusCode::CONFLICT,
            CubeError::Filling(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => return QueryError::from(error).into(),
        };
        Self::new(status, error.to_string())
    }
}

impl From<QueryError> for Problem {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Invalid(detail) => Self::bad_request(detail),
            QueryError::Unknown(detail) => Self::new(StatusCode::NOT_FOUND, detail),
            QueryError::Failed(detail) => Self::internal(detail),
        }
    }
}

impl From<LoadError> for Problem {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Cube(error) => error.into(),
            LoadError::Invalid(detail) => Self::bad_request(detail),
            unread @ LoadError::Read { .. } => Self::internal(unread),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut body = json!({
            "type": "about:blank",
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": self.detail,
        });
        if let (Value::Object(body), Some(Value::Object(more))) =
            (&mut body, self.more.map(|more| *more))
        {
            body.extend(more);
        }
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        let mut response = (self.status, content_type, format!("{body}\n")).into_response();
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}
