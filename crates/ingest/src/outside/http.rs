//! JSON over HTTP. Numbers are read from their own digits, so none is rounded on the way.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use cellcube_cube::model::{Service, SourceSpec};
use cellcube_cube::{Field, column_name, quoted, suggestion};
use cellcube_query::outside::{Failure, Fetch, Filter, Request, Test};
use reqwest::header::{ACCEPT, CACHE_CONTROL, HeaderMap};
use reqwest::redirect::{Attempt, Policy};
use serde_json::value::RawValue;
use url::Url;

use super::paging::Pager;
use super::{Result, TextRows, down};

const MAX_REDIRECTS: usize = 5;

pub(super) type Object<'a> = BTreeMap<String, &'a RawValue>;

/// Made at the first call, since reading the machine's certificates takes long.
#[derive(Default)]
pub(super) struct Client(OnceLock<reqwest::Client>);

impl Client {
    pub async fn read(
        &self,
        spec: &SourceSpec,
        service: &Service,
        fetch: &mut Fetch,
    ) -> Result<()> {
        let mut pager = Pager::new(first_url(spec, service, &fetch.request)?, &service.paging);
        let mut texts = TextRows::new(spec, fetch);
        let keys =
            Vec::from_iter(fetch.request.filters.iter().map(|own| &spec.columns[own.column]));
        let is_whole = keys.is_empty() && fetch.request.limit.is_none();
        let wanted = fetch.request.columns.iter().map(|&id| &spec.columns[id]);
        let (mut unseen, mut last_members) =
            (Vec::from_iter(wanted.filter(|_| is_whole)), Vec::new());
        while let Some(url) = pager.next.take().filter(|_| !fetch.is_full()) {
            let (headers, body) = self.get(url.clone(), service, fetch).await?;
            let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
            let reply: &RawValue = serde_json::from_slice(body)
                .map_err(|error| Failure::Down(format!("its reply is not JSON ({error})")))?;
            check_no_error(reply)?;
            let (rows, array) = rows_of(reply, service)?;
            for row in &rows {
                let row = object(row)
                    .ok_or_else(|| misfit("a row of its reply is no object; set `rows`"))?;
                let is_there = |column: &Field| member(&row, &column.path[0]).is_some();
                if let Some(key) = keys.iter().find(|key| !is_there(key)) {
                    return Err(misfit(&format!(
                        "a row of its reply has no `{}`; mend `columns`",
                        key.path[0]
                    )));
                }
                if service.select.is_none() && !spec.columns.iter().any(is_there) {
                    return Err(misfit(
                        "a row of its reply has none of its `columns`; mend those, or `rows`",
                    ));
                }
                texts.add(fetch, |_, column| text_of(&row, column))?;
                unseen.retain(|column| !is_there(column));
                last_members = row.into_keys().collect();
            }
            texts.flush(fetch)?;
            pager.turn(&url, &headers, reply, array, rows.len())?;
        }
        unseen.iter().try_for_each(|column| check_spelling(spec, column, &last_members))
    }

    async fn get(
        &self,
        url: Url,
        service: &Service,
        fetch: &mut Fetch,
    ) -> Result<(HeaderMap, Vec<u8>)> {
        // Headers hold secrets, which must reach no other host.
        let policy = |attempt: Attempt<'_>| {
            let before = attempt.previous();
            let may = before.len() <= MAX_REDIRECTS && before[0].origin() == attempt.url().origin();
            if may { attempt.follow() } else { attempt.stop() }
        };
        let agent = concat!("cellcube/", env!("CARGO_PKG_VERSION"));
        let made = || {
            reqwest::Client::builder().user_agent(agent).redirect(Policy::custom(policy)).build()
        };
        let client = self.0.get().cloned().map_or_else(made, Ok).map_err(down)?;
        let mut request = self.0.get_or_init(|| client).get(url).header(ACCEPT, "application/json");
        for (name, value) in &service.headers {
            request = request.header(name, value);
        }
        if fetch.is_fresh {
            request = request.header(CACHE_CONTROL, "no-cache");
        }
        let failed = |error: reqwest::Error| down(error.without_url());
        let (mut response, mut body) = (request.send().await.map_err(failed)?, Vec::new());
        let status = response.status();
        if status != reqwest::StatusCode::OK {
            // A query's own keys can earn one of these, and must not shut the source for all.
            let is_ours = matches!(status.as_u16(), 400 | 404 | 414 | 422);
            let cause = format!("it answered {status}");
            return Err(if is_ours { Failure::Misfit(cause) } else { Failure::Down(cause) });
        }
        while let Some(piece) = response.chunk().await.map_err(failed)? {
            fetch.receive(piece.len())?;
            body.extend_from_slice(&piece);
        }
        Ok((response.headers().clone(), body))
    }
}

/// Some services report a failure under the status 200, beside an empty array.
fn check_no_error(reply: &RawValue) -> Result<()> {
    let is_failure = |(name, value): &(String, &RawValue)| match &*name.to_lowercase() {
        "error" | "errors" => !["null", "false", "0", "\"\"", "[]", "{}"].contains(&value.get()),
        "status" => ["error", "fail", "failed", "failure"]
            .contains(&value.get().to_lowercase().trim_matches('"')),
        "ok" | "success" => value.get() == "false",
        _ => false,
    };
    object(reply).into_iter().flatten().find(is_failure).map_or(Ok(()), |(name, value)| {
        Err(Failure::Down(format!("its reply has `{name}`: {}", quoted(value.get()))))
    })
}

/// A member that no row has is null, unless they have one of nearly its name.
fn check_spelling(spec: &SourceSpec, column: &Field, members: &[String]) -> Result<()> {
    let is_unused = |member: &&String| {
        spec.columns.iter().all(|own| column_name(&own.path[0]) != column_name(member))
    };
    let hint = suggestion(&column.path[0], members.iter().filter(is_unused).map(String::as_str));
    match hint.ends_with('?') {
        true => Err(misfit(&format!(
            "no row has `{}` ({hint}); mend `columns`, or list both",
            column.path[0]
        ))),
        false => Ok(()),
    }
}

pub(super) fn misfit(problem: &str) -> Failure {
    Failure::Misfit(problem.to_owned())
}

fn first_url(spec: &SourceSpec, service: &Service, request: &Request) -> Result<Url> {
    let mut pairs = Vec::new();
    for Filter { column, test } in &request.filters {
        let (name, Test::Among(values)) = (&spec.columns[*column].name, test) else { continue };
        let parameter = &service.filters[name];
        if service.repeat {
            pairs.extend(values.iter().map(|value| (parameter, value.clone())));
        } else if service.batch > 1 && values.iter().any(|value| value.contains(',')) {
            return Err(Failure::Refused(format!(
                "a value of `{name}` has a comma, and would be taken for two; give the source \
                 repeat = true, or batch = 1"
            )));
        } else {
            pairs.push((parameter, values.join(",")));
        }
    }
    let wanted = if request.columns.is_empty() { &[0][..] } else { &request.columns };
    let mut fields = Vec::from_iter(wanted.iter().map(|&id| &*spec.columns[id].path[0]));
    fields.dedup();
    pairs.extend(service.select.iter().map(|parameter| (parameter, fields.join(","))));
    let mut url = Url::parse(&spec.url)
        .map_err(|error| misfit(&format!("its URL cannot be read: {error}")))?;
    if !pairs.is_empty() {
        url.query_pairs_mut().extend_pairs(pairs);
    }
    Ok(url)
}

pub(super) fn object(value: &RawValue) -> Option<Object<'_>> {
    value.get().starts_with('{').then(|| serde_json::from_str(value.get()).ok())?
}

fn member<'a>(object: &Object<'a>, key: &str) -> Option<&'a RawValue> {
    let alike =
        || object.iter().find(|(own, _)| column_name(own) == column_name(key)).map(|own| own.1);
    object.get(key).or_else(alike).copied()
}

pub(super) fn at<'a>(value: &'a RawValue, path: &[String]) -> Option<&'a RawValue> {
    path.iter().try_fold(value, |value, key| member(&object(value)?, key))
}

/// A string without its quotes, and any other value as it is written; `None` for null.
pub(super) fn text(value: &RawValue) -> Result<Option<Cow<'_, str>>> {
    match value.get() {
        "null" => Ok(None),
        quoted if quoted.starts_with('"') => {
            serde_json::from_str(quoted).map(|own| Some(Cow::Owned(own))).map_err(down)
        }
        plain => Ok(Some(plain.into())),
    }
}

fn text_of<'a>(row: &Object<'a>, column: &Field) -> Result<Option<Cow<'a, str>>> {
    member(row, &column.path[0])
        .and_then(|value| at(value, &column.path[1..]))
        .map_or(Ok(None), text)
}

/// The rows, and their array.
fn rows_of<'a>(
    reply: &'a RawValue,
    service: &Service,
) -> Result<(Vec<&'a RawValue>, &'a RawValue)> {
    let is_array = |value: &&RawValue| value.get().starts_with('[');
    let array = match (&service.rows, object(reply)) {
        (Some(path), _) => at(reply, path).filter(is_array).ok_or_else(|| {
            misfit(&format!("its reply has no array at {}; mend `rows`", quoted(&path.join("."))))
        })?,
        (None, Some(members)) => {
            match Vec::from_iter(members.iter().filter(|own| is_array(own.1)))[..] {
                [(name, &only)] if !name.starts_with("error") => only,
                _ => {
                    return Err(misfit(
                        "its reply has no single array of rows; set `rows` to the path of one",
                    ));
                }
            }
        }
        (None, None) => {
            Some(reply).filter(is_array).ok_or_else(|| misfit("its reply is no array of rows"))?
        }
    };
    Ok((serde_json::from_str(array.get()).map_err(down)?, array))
}
