//! Postgres's text for an array.

/// Of `{a,"b c",NULL}`. `pgwire` would take `""` and `"NULL"` for nulls.
pub fn array_items(text: &str) -> Result<Vec<Option<String>>, &'static str> {
    let malformed = "write an array of one dimension, such as {1,2}";
    let inner =
        text.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).ok_or(malformed)?;
    let (mut all, mut rest) = (Vec::new(), inner.trim_start());
    while !rest.is_empty() {
        let end = if let Some(quoted) = rest.strip_prefix('"') {
            let (mut item, mut characters) = (String::new(), quoted.char_indices());
            loop {
                match characters.next().ok_or(malformed)? {
                    (at, '"') => {
                        all.push(Some(item));
                        break at + 2;
                    }
                    (_, '\\') => item.push(characters.next().ok_or(malformed)?.1),
                    (_, other) => item.push(other),
                }
            }
        } else {
            let end = rest.find([',', '{', '}', '"', '\\']).unwrap_or(rest.len());
            let item =
                Some(rest[..end].trim_end()).filter(|item| !item.is_empty()).ok_or(malformed)?;
            all.push((!item.eq_ignore_ascii_case("null")).then(|| item.to_owned()));
            end
        };
        rest = rest[end..].trim_start();
        rest =
            rest.strip_prefix(',').or(rest.is_empty().then_some("")).ok_or(malformed)?.trim_start();
    }
    Ok(all)
}
