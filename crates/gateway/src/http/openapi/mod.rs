//! `/openapi.json`: every route, and the model's endpoints.

mod routes;
mod shapes;

use axum::Extension;
use axum::http::StatusCode;
use axum::response::Response;
use cellcube_cube::ColumnType;
use cellcube_cube::model::{EndpointSpec, ParameterSpec};
use routes::{ANSWER, ASKING, ROUTES, Route};
use serde_json::{Value, json};
use shapes::{SHAPES, fields, schema};

use super::front::Visit;
use super::reply;

pub(super) async fn get(Extension(visit): Extension<Visit>) -> Response {
    let mut paths = json!({});
    for route in ROUTES {
        let (method, path) = route.call.split_once(' ').expect("it has both");
        paths[path][method.to_lowercase()] = operation(route);
    }
    for (name, spec) in &visit.store.model.endpoints {
        paths[format!("/v1/endpoints/{name}")]["get"] = endpoint(name, spec);
    }
    let problem = json!({
        "description": "Why not, and what to do",
        "content": {"application/problem+json": {"schema": schema("Problem")}},
    });
    let document = json!({
        "openapi": "3.1.0",
        "info": {"title": "cellcube", "version": env!("CARGO_PKG_VERSION")},
        "security": if visit.caller.name.is_some() { json!([{"token": []}]) } else { json!([]) },
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Problem": problem},
            "schemas": Value::from_iter(SHAPES.iter().map(|&(name, members)| (name, shapes::object(members)))),
        },
    });
    reply(StatusCode::OK, &document)
}

fn operation(route: &Route) -> Value {
    let is_answer = route.gives == ANSWER;
    let asking = fields(if is_answer { ASKING } else { "" });
    let all = fields(route.takes)
        .chain(asking.filter(|own| own.0 != "stream" || route.name != "pretrade"));
    let parameters = all.map(|(name, is_required, kind)| {
        let place = if route.call.contains(&format!("{{{name}}}")) { "path" } else { "query" };
        json!({"name": name, "in": place, "required": is_required, "schema": schema(kind)})
    });
    let problem = json!({"$ref": "#/components/responses/Problem"});
    let mut responses = json!({"4XX": problem, "5XX": problem});
    for status in route.statuses {
        responses[status.to_string()] =
            json!({"description": "Done", "content": content(route.gives)});
    }
    if is_answer {
        responses["304"] = json!({"description": "The answer of If-None-Match still holds"});
    }
    let mut operation = json!({
        "operationId": route.name,
        "summary": route.summary,
        "parameters": Value::from_iter(parameters),
        "responses": responses,
    });
    if !route.body.is_empty() {
        operation["requestBody"] = json!({"required": true, "content": content(route.body)});
    }
    operation
}

/// Each is a media type of text or bytes, or else the shape of JSON.
fn content(kinds: &str) -> Value {
    let one = |kind| match kind {
        media if str::contains(media, '/') => (media, json!({"schema": {"type": "string"}})),
        shape => ("application/json", json!({"schema": schema(shape)})),
    };
    kinds.split(' ').map(one).collect()
}

fn endpoint(name: &str, spec: &EndpointSpec) -> Value {
    let mut operation = operation(&Route { gives: ANSWER, ..Route::PLAIN });
    operation["operationId"] = json!(format!("endpoint_{name}"));
    operation["summary"] = json!(spec.title.as_deref().unwrap_or(name));
    let parameter = |own: &ParameterSpec| {
        let one = schema(match own.kind {
            ColumnType::Int => "int",
            ColumnType::Float | ColumnType::Decimal { .. } => "number",
            ColumnType::Bool => "bool",
            ColumnType::Date => "date",
            ColumnType::TimestampTz => "date-time",
            _ => "text",
        });
        let schema = if own.is_list { json!({"type": "array", "items": one}) } else { one };
        json!({"name": own.name, "in": "query", "required": own.default.is_none(), "schema": schema})
    };
    let common = operation["parameters"].as_array().into_iter().flatten().cloned();
    operation["parameters"] = spec.parameters.iter().map(parameter).chain(common).collect();
    operation
}
