//! Cuts a text of several statements.

use std::ops::Range;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::error::QueryError;

/// The statements that hold more than comments, and whether a `;` ends the last.
pub fn statements(text: &str) -> Result<(Vec<&str>, bool), QueryError> {
    let mut words = tokens(text)?;
    words.retain(|(token, _)| !matches!(token, Token::Whitespace(_)));
    let each = words.split(|(token, _)| *token == Token::SemiColon);
    let each = each.filter_map(|own| Some(&text[own.first()?.1.start..own.last()?.1.end]));
    Ok((each.collect(), words.last().is_none_or(|(token, _)| *token == Token::SemiColon)))
}

/// Each with its bytes in the text.
pub(crate) fn tokens(text: &str) -> Result<Vec<(Token, Range<usize>)>, QueryError> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let tokens =
        tokens.map_err(|cause| QueryError::Invalid(format!("the SQL cannot be read: {cause}")))?;
    // A token knows its line and its column, counted in characters.
    let (mut characters, mut place) = (text.char_indices().peekable(), (1, 1));
    let mut offset = |wanted: (u64, u64)| {
        while place < wanted
            && let Some((_, passed)) = characters.next()
        {
            place = if passed == '\n' { (place.0 + 1, 1) } else { (place.0, place.1 + 1) };
        }
        characters.peek().map_or(text.len(), |&(at, _)| at)
    };
    let located = tokens.into_iter().map(|own| {
        let [start, end] = [own.span.start, own.span.end].map(|at| offset((at.line, at.column)));
        (own.token, start..end)
    });
    Ok(located.collect())
}
