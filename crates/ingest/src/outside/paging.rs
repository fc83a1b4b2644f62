//! Follows a service's pages to the last. A reply that shows more than can be followed is an error,
//! since its first page would pass for the whole.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use cellcube_cube::model::Paging;
use cellcube_cube::quoted;
use reqwest::header::{HeaderMap, LINK};
use serde_json::value::RawValue;
use url::Url;

use super::Result;
use super::http::{at, misfit, object, text};

const TOTAL_COUNT: &str = "x-total-count";

pub(super) struct Pager<'a> {
    pub next: Option<Url>,
    first: Url,
    paging: &'a Paging,
    /// The number of the page, or of the rows before it.
    count: usize,
    read: Progress,
    /// Hashes of the URLs and of the pages so far.
    seen: (HashSet<u64>, RandomState),
}

/// Where the URL itself passes over some rows, it is more than any reply can count.
#[derive(Clone, Copy, Default)]
struct Progress {
    pages: usize,
    rows: usize,
}

impl<'a> Pager<'a> {
    /// A counted parameter starts from what the URL gives it, or else from the first page or row.
    pub fn new(first: Url, paging: &'a Paging) -> Self {
        let (count, read, seen) = Default::default();
        let mut pager = Self { next: Some(first.clone()), first, paging, count, read, seen };
        if let Paging::Page(name) | Paging::Offset(name) = paging {
            let given = pager.first.query_pairs().find(|(own, _)| own == name);
            let usual = matches!(paging, Paging::Page(_)).into();
            pager.count = given.and_then(|(_, value)| value.parse().ok()).unwrap_or(usual);
            if pager.count > usual {
                pager.read = Progress { pages: usize::MAX / 2, rows: usize::MAX / 2 };
            }
            pager.next = Some(pager.with(name, &pager.count.to_string()));
        }
        pager
    }

    pub fn turn(
        &mut self,
        url: &Url,
        headers: &HeaderMap,
        reply: &RawValue,
        array: &RawValue,
        rows: usize,
    ) -> Result<()> {
        let (seen, hasher) = &mut self.seen;
        let is_counted = matches!(self.paging, Paging::Page(_) | Paging::Offset(_));
        if !seen.insert(hasher.hash_one(if is_counted { array.get() } else { url.as_str() })) {
            return Err(misfit(
                "it gave the same page twice; mend its `next`, `cursor`, `page` or `offset`",
            ));
        }
        let pointer = |path: &[String]| {
            let value = at(reply, path).map_or(Ok(None), text)?;
            Ok(value.filter(|value| !["", "false"].contains(&&**value)))
        };
        let link = match self.paging {
            Paging::Page(name) | Paging::Offset(name) => {
                self.count += if matches!(self.paging, Paging::Page(_)) { 1 } else { rows };
                self.next = (rows > 0).then(|| self.with(name, &self.count.to_string()));
                None
            }
            Paging::Next { path, cursor: Some(name) } => {
                self.next = pointer(path)?.map(|value| self.with(name, &value));
                None
            }
            Paging::Next { path, cursor: None } => pointer(path)?.map(String::from),
            Paging::None => return Ok(()),
            Paging::Usual => {
                let usual = pointer(&["next".to_owned()])?
                    .filter(|own| own.contains(['/', '?']) && !own.starts_with('{'));
                next_link(headers).or(usual.map(String::from))
            }
        };
        if let Some(link) = link {
            let next = url.join(&link).ok().filter(|next| next.origin() == self.first.origin());
            self.next =
                Some(next.ok_or_else(|| {
                    misfit("its next page is on another host, which is not asked")
                })?);
        }
        let is_unsure = match self.paging {
            Paging::Next { path, .. } => at(reply, path).is_none(),
            _ => !is_counted,
        };
        self.read = Progress { pages: self.read.pages + 1, rows: self.read.rows + rows };
        if self.next.is_some() {
            return Ok(());
        }
        let counted = headers.get(TOTAL_COUNT).and_then(|own| own.to_str().ok()?.parse().ok());
        let by_header =
            counted.filter(|&all: &usize| all > self.read.rows).map(|_| TOTAL_COUNT.into());
        let Some(name) = by_header.or_else(|| self.sign_of_more(reply, is_unsure, 3)) else {
            return Ok(());
        };
        let remedy = match self.paging {
            Paging::Page(name) => format!("if its pages count from 0, add ?{name}=0 to its URL"),
            _ => "say how to reach them, with `next`, `cursor`, `page` or `offset`, or give \
                  next = \"none\" if there are none"
                .to_owned(),
        };
        Err(misfit(&format!(
            "its reply shows by {} that there are more rows than the {} read; {remedy}",
            quoted(&name),
            self.read.rows
        )))
    }

    /// The member of a last reply, if any, that says that it is not the last.
    fn sign_of_more(&self, value: &RawValue, is_unsure: bool, depth: usize) -> Option<String> {
        object(value).filter(|_| depth > 0)?.into_iter().find_map(|(name, value)| {
            let plain = name.to_lowercase().replace(['_', '-'], "").replace("@odata.", "");
            let is_set = !["null", "false", "\"\"", "0", "{}"].contains(&value.get());
            let exceeds = |read| value.get().parse().is_ok_and(|count: usize| count > read);
            let is_sign = match &*plain {
                "more" | "hasmore" | "hasnext" | "hasnextpage" | "truncated" => {
                    value.get() == "true"
                }
                "done" | "last" | "islast" => value.get() == "false",
                "count" | "total" | "totalcount" | "totalresults" | "totalelements"
                | "totalitems" | "totalrecords" | "totalsize" => exceeds(self.read.rows),
                "pages" | "pagecount" | "totalpages" | "lastpage" => exceeds(self.read.pages),
                _ => is_unsure && is_set && (plain.starts_with("next") || plain == "cursor"),
            };
            is_sign.then_some(name).or_else(|| self.sign_of_more(value, is_unsure, depth - 1))
        })
    }

    fn with(&self, name: &str, value: &str) -> Url {
        let mut url = self.first.clone();
        let others = self.first.query_pairs().filter(|(own, _)| own != name);
        url.query_pairs_mut().clear().extend_pairs(others).append_pair(name, value);
        url
    }
}

/// By RFC 8288.
fn next_link(headers: &HeaderMap) -> Option<String> {
    let values = headers.get_all(LINK).into_iter().filter_map(|value| value.to_str().ok());
    let mut links =
        values.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    let is_next = |about: &str| {
        let mut parameters =
            about.split([';', ',']).filter_map(|parameter| parameter.split_once('='));
        parameters.any(|(name, value)| {
            let mut relations = value.trim().trim_matches('"').split(' ');
            name.trim().eq_ignore_ascii_case("rel")
                && relations.any(|own| own.eq_ignore_ascii_case("next"))
        })
    };
    links.find(|(_, about)| is_next(about)).map(|(url, _)| url.to_owned())
}
