//! `/v1/endpoints`: the model's queries, each at a URL of its own.

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use cellcube_cube::model::ParameterSpec;
use cellcube_cube::{ColumnType, quoted, unknown};
use cellcube_query::{Bound, Parameter, ParameterType, Question};
use serde_json::{Value, json};

use super::answer::{Asker, respond};
use super::front::Visit;
use super::request::{Parameters, Segments};
use super::{App, Problem, Reply, reply};

pub(super) async fn list(Extension(visit): Extension<Visit>, parameters: Parameters) -> Reply {
    parameters.finish()?;
    let parameter = |own: &ParameterSpec| {
        let kind = format!("{}{}", own.kind, if own.is_list { "[]" } else { "" });
        json!({"name": own.name, "type": kind, "required": own.default.is_none(), "default": own.default})
    };
    let all = visit.store.model.endpoints.iter().map(|(name, own)| {
        json!({"name": name, "title": own.title, "parameters": Value::from_iter(own.parameters.iter().map(parameter))})
    });
    Ok(reply(StatusCode::OK, &json!({"endpoints": Value::from_iter(all)})))
}

/// Its SQL is that of the latest model, also with `at`, so that a new endpoint can read old versions.
pub(super) async fn ask(
    State(app): State<App>,
    asker: Asker,
    Segments(name): Segments<String>,
    mut given: Parameters,
) -> Reply {
    let all = &asker.visit.store.model.endpoints;
    let endpoint =
        all.get(&name.to_lowercase()).ok_or_else(|| unknown("endpoint", &name, all.keys()))?;
    let parameters =
        endpoint.parameters.iter().map(|own| bind(own, &mut given)).collect::<Result<_, _>>()?;
    let bound = Bound { sql: endpoint.sql.clone(), parameters, is_postgres: false };
    respond(&app, asker, Question::Bound(bound), given).await
}

fn bind(spec: &ParameterSpec, given: &mut Parameters) -> Result<Parameter, Problem> {
    let ParameterSpec { name, kind, is_list, default } = spec;
    let typed = if *is_list {
        given.all(name.clone())
    } else {
        given.one(name.clone())?.into_iter().collect()
    };
    let lacking = || {
        Problem::bad_request(format!(
            "the parameter `{name}` is missing; give {name}= a value of type {kind}"
        ))
    };
    let texts = if typed.is_empty() { default.clone().ok_or_else(lacking)? } else { typed };
    if let Some(text) = texts.iter().find(|text| !kind.accepts(text)) {
        let example = match kind {
            _ if *is_list && text.contains(',') => ", and is given once for each value",
            ColumnType::Date => ", such as 2026-03-02",
            ColumnType::Timestamp => ", such as 2026-03-02T09:30:00",
            ColumnType::TimestampTz => ", such as 2026-03-02T09:30:00Z",
            ColumnType::Bool => ": true or false",
            _ => "",
        };
        return Err(Problem::bad_request(format!(
            "{} does not fit `{name}`, which is of type {kind}{example}",
            quoted(text)
        )));
    }
    let mut values = Vec::from_iter(texts.into_iter().map(Some));
    values.extend((!is_list && values.is_empty()).then_some(None));
    Ok(Parameter {
        name: name.clone(),
        of: ParameterType { kind: *kind, is_list: *is_list },
        values,
    })
}
