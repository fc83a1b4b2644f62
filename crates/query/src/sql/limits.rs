//! Refuses, quickly, a query that would exhaust the stack or take the planner minutes.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Select, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::error::QueryError;

pub const MAX_SQL_BYTES: usize = 256 << 10;
/// The parser bounds brackets, but `a + a + ...` deepens its tree without any.
const MAX_OPERATORS: usize = 10_000;
const MAX_DEPTH: usize = 256;
const MAX_SOURCES: usize = 256;

pub(crate) fn too_deep() -> String {
    format!(
        "the SQL nests too deeply: the limits are about 50 levels of brackets, and {MAX_DEPTH} \
         operators in one chain; use IN for a list of values, and WITH to name parts"
    )
}

pub(super) fn check_text(text: &str) -> Result<(), QueryError> {
    let refuse = |what: String| {
        Err(QueryError::Invalid(format!("the SQL has over {what}; load long lists as a table")))
    };
    if text.len() > MAX_SQL_BYTES {
        return refuse(format!("{} KiB of text", MAX_SQL_BYTES >> 10));
    }
    // What cannot be cut into tokens is left for the parser to explain.
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize().unwrap_or_default();
    let (mut operators, mut after_comma) = (0, false);
    for token in &tokens {
        let is_operator = match token {
            Token::Whitespace(_) => continue,
            Token::Word(word) => word.keyword != Keyword::NoKeyword,
            Token::Number(..) | Token::SingleQuotedString(_) => false,
            Token::Comma | Token::LParen | Token::RParen | Token::RBracket => false,
            _ => true,
        };
        operators += usize::from(is_operator && !after_comma);
        after_comma = *token == Token::Comma;
    }
    if operators > MAX_OPERATORS {
        return refuse(format!("{MAX_OPERATORS} operators and keywords"));
    }
    Ok(())
}

pub(super) fn check_tree(tree: &impl Visit) -> Result<(), QueryError> {
    tree.visit(&mut Size::default()).break_value().map(QueryError::Invalid).map_or(Ok(()), Err)
}

#[derive(Default)]
struct Size {
    depth: usize,
    sources: usize,
}

impl Size {
    fn add_source(&mut self) -> ControlFlow<String> {
        self.sources += 1;
        if self.sources <= MAX_SOURCES {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(format!(
            "the SQL has over {MAX_SOURCES} SELECTs and tables; split it, or use GROUP BY"
        ))
    }
}

impl Visitor for Size {
    type Break = String;

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            ControlFlow::Break(too_deep())
        } else {
            ControlFlow::Continue(())
        }
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, _: &Select) -> ControlFlow<String> {
        self.add_source()
    }

    fn pre_visit_table_factor(&mut self, _: &TableFactor) -> ControlFlow<String> {
        self.add_source()
    }
}
