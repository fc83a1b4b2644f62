//! `/v1/cubes`: what each cube offers, and its figures, members, rows and facets.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::http::StatusCode;
use cellcube_cube::quoted;
use cellcube_query::{Asking, CubeQuery, Question};
use serde_json::json;

use super::answer::{Asker, respond};
use super::request::{Parameters, Segments};
use super::{App, Problem, Reply, reply, with_version};

pub(super) async fn list(State(app): State<App>, parameters: Parameters) -> Reply {
    describe(app, None, parameters).await
}

pub(super) async fn one(
    State(app): State<App>,
    Segments(cube): Segments<String>,
    parameters: Parameters,
) -> Reply {
    describe(app, Some(cube), parameters).await
}

async fn describe(app: App, named: Option<String>, mut parameters: Parameters) -> Reply {
    let (engine, at) = (app.engine.clone(), parameters.one("at")?);
    parameters.finish()?;
    app.run(move |cube| {
        let snapshot = cube.snapshot_at(&BTreeSet::new(), Some(&cube.version(at.as_deref())?))?;
        let (cubes, version) =
            (engine.cubes(&snapshot, named.as_deref())?, snapshot.version.to_string());
        let mut answer = if named.is_some() { json!(cubes[0]) } else { json!({"cubes": cubes}) };
        answer["version"] = json!(version);
        Ok(with_version(reply(StatusCode::OK, &answer), &version))
    })
    .await
}

pub(super) async fn ask(
    State(app): State<App>,
    asker: Asker,
    Segments((cube, asking)): Segments<(String, String)>,
    mut given: Parameters,
) -> Reply {
    let (asking, levels) = match &*asking {
        "query" => (Asking::Figures, "by"),
        "members" => (Asking::Members, "level"),
        "rows" => (Asking::Rows, "columns"),
        "facets" => (Asking::Facets, "attributes"),
        other => {
            let detail = format!(
                "a cube has no {}; ask for its query, members, rows or facets",
                quoted(other)
            );
            return Err(Problem::new(StatusCode::NOT_FOUND, detail));
        }
    };
    let mut query = CubeQuery::default();
    (query.by, query.filter, query.limit) =
        (given.all(levels), given.all("where"), given.number("limit")?);
    if asking != Asking::Facets {
        (query.order, query.explain) = (given.all("order"), given.flag("explain")?);
    }
    if asking == Asking::Members {
        query.search = given.one("search")?;
    }
    if asking == Asking::Figures {
        (query.measures, query.having) = (given.all("measures"), given.one("having")?);
        query.totals = given.flag("totals")?;
    }
    respond(&app, asker, Question::Cube(cube, asking, query), given).await
}
