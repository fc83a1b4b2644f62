//! `/v1/cells` and `/v1/shards`: puts, gets and the log.

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use cellcube_cube::cells::{DEFAULT_PAGE, LogFilter, parse_ref_key, parse_row_key};
use cellcube_cube::puts::{MAX_PUTS_BYTES, PutResult, conflict, parse_puts};
use cellcube_cube::quoted;
use cellcube_store::{self as store, MAX_BODY_BYTES, Outcome, Put, PutReceipt};
use serde_json::json;
use tokio::sync::oneshot;

use super::request::{self, Parameters, Segments};
use super::{App, Problem, Reply, reply, with_version};

/// A smaller body is parsed where it arrives, since handing it to another thread would cost more.
const INLINE_BYTES: usize = 32 << 10;

type Keys = Segments<(String, String, String)>;

pub(super) async fn put(
    State(app): State<App>,
    keys: Keys,
    parameters: Parameters,
    body: Body,
) -> Reply {
    parameters.finish()?;
    let json = request::whole(
        body,
        MAX_BODY_BYTES.min(app.limits.body_bytes),
        "spread it over several columns",
    )
    .await?;
    let parse = || store::Body::parse(&json);
    let body = if json.len() < INLINE_BYTES { parse() } else { tokio::task::block_in_place(parse) };
    put_one(&app, keys, Some(body?)).await
}

pub(super) async fn delete(State(app): State<App>, keys: Keys, parameters: Parameters) -> Reply {
    parameters.finish()?;
    put_one(&app, keys, None).await
}

async fn put_one(
    app: &App,
    Segments((row, column, ref_key)): Keys,
    body: Option<store::Body>,
) -> Reply {
    let (row_key, ref_key) = (parse_row_key(&row)?, parse_ref_key(&ref_key)?);
    let receipt = write(app, vec![Put::new(row_key, &column, ref_key, body)?]).await?;
    let PutResult { outcome, added_id, .. } = PutResult::all(&receipt)[0];
    let status = match outcome {
        Outcome::Created => StatusCode::CREATED,
        Outcome::Repeated => StatusCode::OK,
        Outcome::Buffered => StatusCode::ACCEPTED,
        _ => return Err(Problem::new(StatusCode::CONFLICT, conflict(row_key, &column, ref_key))),
    };
    let version = receipt.version.to_string();
    let answer = json!({"outcome": outcome, "added_id": added_id, "version": version});
    Ok(with_version(reply(status, &answer), &version))
}

pub(super) async fn put_many(State(app): State<App>, parameters: Parameters, body: Body) -> Reply {
    parameters.finish()?;
    let json = request::whole(
        body,
        MAX_PUTS_BYTES.min(app.limits.body_bytes),
        "send the cells in several requests",
    )
    .await?;
    let receipt = write(&app, app.run(move |_| Ok(parse_puts(&json)?)).await?).await?;
    let (results, version) = (PutResult::all(&receipt), receipt.version.to_string());
    let count = |outcome| results.iter().filter(|result| result.outcome == outcome).count();
    let answer = json!({"results": results, "version": version});
    if count(Outcome::Conflict) > 0 {
        let detail = format!(
            "the keys of {} of the cells already hold other bodies, as `results` shows; the others are \
             stored: put a correction under a higher ref_key",
            count(Outcome::Conflict)
        );
        return Err(Problem::new(StatusCode::CONFLICT, detail).with(answer));
    }
    let status = match (count(Outcome::Buffered), count(Outcome::Created)) {
        (1.., _) => StatusCode::ACCEPTED,
        (_, 1..) => StatusCode::CREATED,
        _ => StatusCode::OK,
    };
    Ok(with_version(reply(status, &answer), &version))
}

async fn write(app: &App, puts: Vec<Put>) -> Result<PutReceipt, Problem> {
    let (sender, receiver) = oneshot::channel();
    app.engine.cube().store().put_then(puts, move |receipt| _ = sender.send(receipt));
    Ok(receiver.await.map_err(Problem::internal)??)
}

/// With a row key alone, or with a column too, or with a `ref_key` as well.
pub(super) async fn get(
    State(app): State<App>,
    Segments(keys): Segments<Vec<String>>,
    mut parameters: Parameters,
) -> Reply {
    let (at, is_stale) = (parameters.one("at")?, parameters.flag("stale")?);
    parameters.finish()?;
    let (row_key, ref_key) =
        (parse_row_key(&keys[0])?, keys.get(2).map(|text| parse_ref_key(text)).transpose()?);
    app.run(move |cube| {
        let cube = cube.getter(is_stale && at.is_none());
        let version = cube.version(at.as_deref())?;
        let found = match keys.get(1) {
            Some(column) => cube
                .cell(row_key, column, ref_key, &version)?
                .map(|cell| reply(StatusCode::OK, &cell)),
            None => Some(cube.row(row_key, &version)?)
                .filter(|cells| !cells.is_empty())
                .map(|cells| reply(StatusCode::OK, &json!({"cells": cells}))),
        };
        let missing = || {
            let what = if ref_key.is_some() { "such cell" } else { "current cell" };
            let column = keys
                .get(1)
                .map(|column| format!(" in column {}", quoted(column)))
                .unwrap_or_default();
            Problem::new(
                StatusCode::NOT_FOUND,
                format!("row {row_key} has no {what}{column} at version {version}"),
            )
        };
        Ok(with_version(found.ok_or_else(missing)?, &version.to_string()))
    })
    .await
}

pub(super) async fn history(
    State(app): State<App>,
    Segments((row, column)): Segments<(String, String)>,
    mut parameters: Parameters,
) -> Reply {
    let (at, after) = (parameters.one("at")?, parameters.number("after")?);
    let (limit, is_stale) =
        (parameters.number("limit")?.unwrap_or(DEFAULT_PAGE), parameters.flag("stale")?);
    parameters.finish()?;
    app.run(move |cube| {
        let cube = cube.getter(is_stale && at.is_none());
        let version = cube.version(at.as_deref())?;
        let page = cube.cell_history(parse_row_key(&row)?, &column, after, limit, &version)?;
        Ok(with_version(reply(StatusCode::OK, &page), &version.to_string()))
    })
    .await
}

/// Of one shard, if the path names one.
pub(super) async fn log(
    State(app): State<App>,
    Segments(shard): Segments<Vec<String>>,
    mut parameters: Parameters,
) -> Reply {
    let mut filter = LogFilter::default();
    filter.shard = shard.first().map(|text| request::number("shard", text)).transpose()?;
    (filter.columns, filter.tables) = (parameters.all("column"), parameters.all("table"));
    let (after, at, wait) = (parameters.one("after")?, parameters.one("at")?, parameters.wait()?);
    let limit = parameters.number("limit")?.unwrap_or(DEFAULT_PAGE);
    parameters.finish()?;
    let mut cursor = app.run(move |cube| Ok(cube.cursor(after.as_deref())?)).await?;
    app.poll(wait, move |cube| {
        let (page, version);
        version = cube.version(at.as_deref())?;
        (page, cursor) = cube.read_log(&filter, &cursor, &version, limit)?;
        Ok((
            !page.cells.is_empty(),
            with_version(reply(StatusCode::OK, &page), &version.to_string()),
        ))
    })
    .await
}
