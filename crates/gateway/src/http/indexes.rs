//! `/v1/indexes`.

use axum::extract::State;
use axum::http::StatusCode;
use cellcube_cube::{Comparison, Index, Lookup};
use serde_json::json;

use super::request::{Parameters, Segments};
use super::{App, Reply, reply, with_version};

pub(super) async fn list(State(app): State<App>, parameters: Parameters) -> Reply {
    parameters.finish()?;
    app.run(|cube| {
        let statuses = cube.indexes()?.iter().map(Index::status).collect::<Result<Vec<_>, _>>()?;
        Ok(reply(StatusCode::OK, &json!({"indexes": statuses})))
    })
    .await
}

pub(super) async fn find(
    State(app): State<App>,
    Segments(name): Segments<String>,
    mut parameters: Parameters,
) -> Reply {
    let mut lookup = Lookup::default();
    lookup.descending =
        parameters.choice("order", &[("asc", false), ("desc", true)])?.unwrap_or(false);
    lookup.after = parameters.one("after")?;
    lookup.limit = parameters.number("limit")?.unwrap_or(lookup.limit);
    for (given, value) in parameters.rest() {
        let (field, comparison) = match given.rsplit_once('.') {
            Some((field, "eq")) => (field, Comparison::Equal),
            Some((field, "lt")) => (field, Comparison::Less),
            Some((field, "le")) => (field, Comparison::LessOrEqual),
            Some((field, "gt")) => (field, Comparison::Greater),
            Some((field, "ge")) => (field, Comparison::GreaterOrEqual),
            _ if given.contains(['<', '>', '!']) => {
                return Err(super::Problem::bad_request(
                    "write a range as FIELD.gt=, .ge=, .lt= or .le=",
                ));
            }
            _ => (&*given, Comparison::Equal),
        };
        lookup = lookup.with(field, comparison, value);
    }
    app.run(move |cube| {
        let found = cube.index(&name)?.find(&lookup)?;
        Ok(with_version(reply(StatusCode::OK, &found), &found.version))
    })
    .await
}
