//! `${NAME}` in a URL or a header reads the environment of whichever process uses it.

use std::cmp::Reverse;

use url::form_urlencoded::byte_serialize;

/// The values that have been filled in, each with what stood for it.
#[derive(Default)]
pub struct Secrets(Vec<(String, String)>);

/// Where each `${NAME}` starts, and its name.
pub fn variables(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let name = |(start, _)| {
        let name = text[start + 2..].split_once('}')?.0;
        let is_plain = name.chars().all(|c: char| c.is_ascii_alphanumeric() || c == '_');
        (is_plain && !name.is_empty()).then_some((start, name))
    };
    text.match_indices("${").filter_map(name)
}

impl Secrets {
    /// A user, a password or a parameter is percent-encoded. Any other part is taken as it is.
    pub fn url(&mut self, url: &str) -> Result<String, String> {
        let query = url.find('?').unwrap_or(url.len());
        let login =
            url.find("://").zip(url[..query].rfind('@')).map_or(0..0, |(from, to)| from..to);
        self.text(url, |at| at > query || login.contains(&at))
    }

    pub fn text(
        &mut self,
        text: &str,
        is_encoded: impl Fn(usize) -> bool,
    ) -> Result<String, String> {
        let (mut filled, mut done) = (String::new(), 0);
        for (start, name) in variables(text) {
            let value = std::env::var(name).map_err(|_| {
                format!("the environment variable {name} is not set; set it where cellcube runs")
            })?;
            let encoded = String::from_iter(byte_serialize(value.as_bytes())).replace('+', "%20");
            filled += &text[done..start];
            filled += if is_encoded(start) { &encoded } else { &value };
            done = start + name.len() + 3;
            let password =
                url::Url::parse(&value).ok().and_then(|url| Some(url.password()?.to_owned()));
            let forms =
                [value, encoded].into_iter().chain(password).filter(|form| !form.is_empty());
            self.0.extend(forms.map(|form| (form, text[start..done].to_owned())));
        }
        Ok(filled + &text[done..])
    }

    pub fn hide(&mut self, message: &str) -> String {
        self.0.sort_by_key(|(value, _)| Reverse(value.len()));
        self.0
            .iter()
            .fold(message.to_owned(), |message, (value, name)| message.replace(value, name))
    }
}
