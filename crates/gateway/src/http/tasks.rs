//! `/v1/feeds` and `/v1/jobs`.

use axum::extract::State;
use axum::http::StatusCode;
use cellcube_cube::format_instant;
use cellcube_ingest::{Kind, Status, Task};
use serde_json::{Value, json};

use super::request::Parameters;
use super::{App, Reply, reply};

pub(super) async fn feeds(State(app): State<App>, given: Parameters) -> Reply {
    list(app, given, Kind::Feed, "feeds").await
}

pub(super) async fn jobs(State(app): State<App>, given: Parameters) -> Reply {
    list(app, given, Kind::Job, "jobs").await
}

async fn list(app: App, given: Parameters, kind: Kind, name: &'static str) -> Reply {
    given.finish()?;
    let all = app.run(|cube| Ok(Task::statuses(cube, &*cube.model()?)?)).await?;
    let all = all.into_iter().filter(|status| status.task.kind == kind).map(described);
    Ok(reply(StatusCode::OK, &json!({name: Value::from_iter(all)})))
}

fn described(own: Status) -> Value {
    let (error_at, last_error) = own.last_error.unzip();
    json!({
        "name": own.task.name, "source": own.source, "table": own.table, "state": own.state,
        "lag_seconds": own.lag.map(|lag| lag.as_millis() as f64 / 1000.0),
        "behind": own.behind, "unit": own.unit, "parked": own.parked,
        "loaded_at": own.loaded.map(format_instant), "waits_for": own.waits_for,
        "error_at": error_at.map(format_instant), "last_error": last_error,
    })
}
