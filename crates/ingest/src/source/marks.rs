//! The decimal mark of a column that has both real numbers and numbers in text, as JSON and sheets may.

use crate::DecimalMark;
use crate::text::plain_number;

pub(crate) const TWO_MARKS: &str = "it has bare fractions, and quoted numbers that may have another decimal mark; write all of them in one way, or give --decimal point";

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
        let is_marked = |byte: u8| match given {
            None => byte == b',',
            Some(mark) => mark == DecimalMark::Comma && b".,".contains(&byte),
        };
        if self.otherwise_marked.len() <= crate::rejects::MAX_REJECTS
            && text.bytes().any(is_marked)
            && plain_number(text.trim(), Some(DecimalMark::Comma)).is_ok()
        {
            self.otherwise_marked.push(row);
        }
    }

    /// The rows that would be misread.
    pub fn misread(&self) -> &[u64] {
        if self.has_plain_numbers { &self.otherwise_marked } else { &[] }
    }
}
