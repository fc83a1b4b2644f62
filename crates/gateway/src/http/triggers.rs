//! `/v1/triggers`: their state, pulling, and parked cells.

use axum::extract::State;
use axum::http::StatusCode;
use cellcube_cube::Cube;
use cellcube_cube::cells::DEFAULT_PAGE;
use cellcube_store::{Failure, Next, Receipt, Trigger};
use serde_json::json;

use super::request::{self, Parameters, Segments};
use super::{App, Problem, Reply, reply};

type Name = Segments<String>;

pub(super) async fn list(State(app): State<App>, parameters: Parameters) -> Reply {
    parameters.finish()?;
    app.run(|cube| Ok(reply(StatusCode::OK, &json!({"triggers": cube.triggers()?})))).await
}

pub(super) async fn pull(
    State(app): State<App>,
    Segments(name): Name,
    mut parameters: Parameters,
) -> Reply {
    let wait = parameters.wait()?;
    parameters.finish()?;
    app.poll(wait, move |cube| {
        let (cells, receipt) = match pulled(cube, &name)?.next()? {
            Next::Deliver(cells, receipt) => (cube.show_all(&cells)?, Some(receipt.to_string())),
            Next::Pause(_) | Next::Idle => (Vec::new(), None),
        };
        Ok((receipt.is_some(), reply(StatusCode::OK, &json!({"cells": cells, "receipt": receipt}))))
    })
    .await
}

pub(super) async fn acknowledge(
    State(app): State<App>,
    name: Name,
    parameters: Parameters,
) -> Reply {
    answer(app, name, parameters, None).await
}

pub(super) async fn fail(State(app): State<App>, name: Name, mut parameters: Parameters) -> Reply {
    let error =
        parameters.one("error")?.unwrap_or_else(|| "the consumer gave no reason".to_owned());
    answer(app, name, parameters, Some(Failure::Refused(error))).await
}

async fn answer(
    app: App,
    Segments(name): Name,
    mut parameters: Parameters,
    failure: Option<Failure>,
) -> Reply {
    let receipt: Receipt = parameters.one("receipt")?.unwrap_or_default().parse()?;
    parameters.finish()?;
    app.run(move |cube| {
        let trigger = pulled(cube, &name)?;
        match failure {
            Some(failure) => trigger.fail(&receipt, &failure)?,
            None => trigger.acknowledge(&receipt)?,
        }
        Ok(reply(StatusCode::OK, &json!({})))
    })
    .await
}

/// Cells that were pulled and acknowledged would never reach a webhook.
fn pulled<'a>(cube: &'a Cube, name: &str) -> Result<Trigger<'a>, Problem> {
    let (trigger, spec) = cube.trigger(name)?;
    spec.webhook.is_none().then_some(trigger).ok_or_else(|| {
        Problem::bad_request(format!(
            "`{name}` is sent to a webhook; declare another trigger to pull"
        ))
    })
}

pub(super) async fn parked(
    State(app): State<App>,
    Segments(name): Name,
    mut parameters: Parameters,
) -> Reply {
    let after = parameters.number("after")?.unwrap_or(0);
    let limit = parameters.number("limit")?.unwrap_or(DEFAULT_PAGE);
    parameters.finish()?;
    app.run(move |cube| {
        let parked = cube.parked(&name, after, limit)?;
        let next = parked.last().filter(|_| parked.len() == limit).map(|last| last.id);
        Ok(reply(StatusCode::OK, &json!({"parked": parked, "next": next})))
    })
    .await
}

pub(super) async fn resend(
    State(app): State<App>,
    Segments(name): Name,
    mut parameters: Parameters,
) -> Reply {
    let ids = parameters
        .all("id")
        .iter()
        .map(|id| request::number("id", id))
        .collect::<Result<Vec<_>, _>>()?;
    parameters.finish()?;
    app.run(move |cube| {
        Ok(reply(StatusCode::OK, &json!({"resent": cube.trigger(&name)?.0.unpark(&ids, true)?})))
    })
    .await
}
