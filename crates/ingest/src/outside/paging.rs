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

pub(super) struct Pager<'a> {
    pub next: Option<Url>,
    first: Url,
    paging: &'a Paging,
    /// The number of the page, or of the rows before it.
    count: usize,
    /// Hashes of the URLs and of the pages so far.
    seen: (HashSet<u64>, RandomState),
}

impl<'a> Pager<'a> {
    /// A counted parameter starts from what the URL gives it, or else from the first page or row.
    pub fn new(first: Url, paging: &'a Paging) -> Self {
        let mut pager =
            Self { next: Some(first.clone()), first, paging, count: 0, seen: Default::default() };
        if let Paging::Page(name) | Paging::Offset(name) = paging {
            let given = pager.first.query_pairs().find(|(own, _)| own == name);
            let usual = matches!(paging, Paging::Page(_)).into();
            pager.count = given.and_then(|(_, value)| value.parse().ok()).unwrap_or(usual);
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
                return Ok(());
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
            _ => true,
        };
        self.count += rows;
        match sign_of_more(reply, self.count, 2).filter(|_| self.next.is_none() && is_unsure) {
            Some(name) => Err(misfit(&format!(
                "its reply shows by {} that there are more rows; say how to reach them, with `next`, \
                 `cursor`, `page` or `offset`, or give next = \"none\" if there are none",
                quoted(&name)
            ))),
            None => Ok(()),
        }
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

/// The member of a reply, if any, that points on, or that counts more than the rows so far.
fn sign_of_more(value: &RawValue, rows: usize, depth: usize) -> Option<String> {
    object(value).filter(|_| depth > 0)?.into_iter().find_map(|(name, value)| {
        let plain = name.to_lowercase().replace(['_', '-'], "").replace("@odata.", "");
        let is_set = !["null", "false", "\"\"", "0", "{}"].contains(&value.get());
        let points_on =
            plain.starts_with("next") || ["hasmore", "hasnext", "hasnextpage"].contains(&&*plain);
        let is_count = ["total", "totalcount", "totalresults", "totalelements"].contains(&&*plain);
        let counts_more = is_count && value.get().parse().is_ok_and(|count: usize| count > rows);
        ((points_on && is_set) || counts_more)
            .then_some(name)
            .or_else(|| sign_of_more(value, rows, depth - 1))
    })
}
