//! The decimal mark of a column that has both real numbers and numbers in text, as JSON and sheets may.

use crate::DecimalMark;

pub(crate) const TWO_MARKS: &str = "it has bare fractions, and quoted numbers that may have another decimal mark; write all of them in one way";

#[derive(Clone, Default)]
pub(crate) struct Marks {
    /// So its mark is a point, whatever else the file shows.
    pub has_plain_numbers: bool,
    /// The rows with a number in text, whose mark may be no decimal point.
    otherwise_marked: Vec<u64>,
}

impl Marks {
    /// `is_bare` if it is no text, but a number or an array.
    pub fn observe(&mut self, text: &str, is_bare: bool, given: Option<DecimalMark>, row: u64) {
        if is_bare {
            self.has_plain_numbers |= text.contains(['.', '[']);
            return;
        }
        let is_marked =
            |byte: u8| byte == b',' || (byte == b'.' && given == Some(DecimalMark::Comma));
        let is_digits =
            || text.bytes().all(|byte| byte.is_ascii_digit() || b" +-.,".contains(&byte));
        if self.otherwise_marked.len() <= crate::rejects::MAX_REJECTS
            && is_digits()
            && text.bytes().any(is_marked)
        {
            self.otherwise_marked.push(row);
        }
    }

    /// The rows that would be misread.
    pub fn misread(&self) -> &[u64] {
        if self.has_plain_numbers { &self.otherwise_marked } else { &[] }
    }
}
