//! Tells the commonest values apart by their first bytes, since a load looks at every one.

pub(super) enum Glance {
    Whole,
    /// With a point that can be no thousands separator.
    Fraction,
    Word,
}

/// `None` where it takes a closer look.
#[inline]
pub(super) fn glance(text: &str) -> Option<Glance> {
    let bytes = text.as_bytes();
    if bytes.first()?.is_ascii_alphabetic() {
        let is_word =
            !may_begin_other(bytes) && bytes.iter().all(|&byte| byte != b';' && byte != b'|');
        return is_word.then_some(Glance::Word);
    }
    let unsigned = bytes.strip_prefix(b"-").unwrap_or(bytes);
    let whole = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
    match &unsigned[whole..] {
        [] if (1..=18).contains(&whole) && (whole == 1 || unsigned[0] != b'0') => {
            Some(Glance::Whole)
        }
        [b'.', fraction @ ..] if whole > 0 && ![0, 3].contains(&fraction.len()) => {
            fraction.iter().all(u8::is_ascii_digit).then_some(Glance::Fraction)
        }
        _ => None,
    }
}

/// A month, a truth value, or a word for no number.
#[inline]
fn may_begin_other(bytes: &[u8]) -> bool {
    let lower = |at: usize| bytes.get(at).map_or(0, u8::to_ascii_lowercase);
    matches!(
        &[lower(0), lower(1), lower(2)],
        b"jan"
            | b"feb"
            | b"mar"
            | b"apr"
            | b"may"
            | b"jun"
            | b"jul"
            | b"aug"
            | b"sep"
            | b"oct"
            | b"nov"
            | b"dec"
            | b"tru"
            | b"fal"
            | b"na\0"
            | b"n/a"
            | b"nan"
            | b"inf"
            | b"nul"
            | b"non"
    )
}
