//! `/v1/sql`.

use axum::body::Body;
use axum::extract::State;
use cellcube_query::Question;

use super::answer::{Asker, respond};
use super::request::{self, Parameters};
use super::{App, Problem, Reply};

pub(super) async fn get(State(app): State<App>, asker: Asker, parameters: Parameters) -> Reply {
    ask(app, asker, parameters, None).await
}

pub(super) async fn post(
    State(app): State<App>,
    asker: Asker,
    parameters: Parameters,
    body: Body,
) -> Reply {
    let most_bytes = app.limits.sql.bytes.min(app.limits.body_bytes);
    let body = request::whole(body, most_bytes, "load long lists as a table").await?;
    let sql = String::from_utf8(body)
        .map_err(|_| Problem::bad_request("the body must be SQL in UTF-8"))?;
    ask(app, asker, parameters, Some(sql).filter(|sql| !sql.is_empty())).await
}

async fn ask(app: App, asker: Asker, mut parameters: Parameters, body: Option<String>) -> Reply {
    match (parameters.one("q")?, body) {
        (Some(sql), None) | (None, Some(sql)) => {
            respond(&app, asker, Question::Sql(sql), parameters).await
        }
        (None, None) => {
            Err(Problem::bad_request("there is no SQL; give it as ?q=, or as the body of a POST"))
        }
        _ => Err(Problem::bad_request("the SQL is given twice; give it once")),
    }
}
