//! `/v1/sql`.

use axum::extract::State;
use axum::extract::rejection::StringRejection;
use cellcube_query::{MAX_SQL_BYTES, Question};

use super::answer::respond;
use super::request::Parameters;
use super::{App, Problem, Reply};

pub(super) async fn get(State(app): State<App>, parameters: Parameters) -> Reply {
    post(State(app), parameters, Ok(String::new())).await
}

pub(super) async fn post(
    State(app): State<App>,
    mut parameters: Parameters,
    body: Result<String, StringRejection>,
) -> Reply {
    let body = body.map_err(|refusal| {
        let detail =
            format!("the body must be SQL in UTF-8, of at most {} KiB", MAX_SQL_BYTES >> 10);
        Problem::new(refusal.status(), detail)
    })?;
    match (parameters.one("q")?, Some(body).filter(|body| !body.is_empty())) {
        (Some(sql), None) | (None, Some(sql)) => {
            respond(app.engine, Question::Sql(sql), parameters).await
        }
        (None, None) => {
            Err(Problem::bad_request("there is no SQL; give it as ?q=, or as the body of a POST"))
        }
        _ => Err(Problem::bad_request("the SQL is given twice; give it once")),
    }
}
