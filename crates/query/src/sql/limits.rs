//! Refuses, quickly, a query that would exhaust the stack or take the planner minutes.

use std::collections::HashMap;
use std::ops::ControlFlow;

use cellcube_cube::memory::format_bytes;
use datafusion::sql::sqlparser::ast::{Expr, Query, Select, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::error::QueryError;
use crate::question::{Bound, Question};

pub const MAX_SQL_BYTES: usize = 256 << 10;
/// Of brackets. The parser gives up at about this depth.
pub const MAX_NESTING: usize = 50;
/// The parser bounds brackets, but `a + a + ...` deepens its tree without any.
const MAX_OPERATORS: usize = 10_000;
const MAX_DEPTH: usize = 256;
/// A `WITH` query is planned again wherever it is used, so its sources count each time.
const MAX_SOURCES: usize = 512;

/// A server's, which may be lower than the greatest.
#[derive(Clone, Copy, Debug)]
pub struct SqlLimits {
    pub bytes: usize,
    pub nesting: usize,
}

impl SqlLimits {
    pub fn check(&self, question: &Question) -> Result<(), QueryError> {
        if question.bytes() > self.bytes {
            return Err(QueryError::Invalid(format!(
                "the SQL has over {} of text; load long lists as a table",
                format_bytes(self.bytes)
            )));
        }
        let is_too_deep = |text: &String| {
            let brackets = text.bytes().filter(|byte| b"([".contains(byte)).count();
            brackets > self.nesting && nesting(text) > self.nesting
        };
        let found = match question {
            Question::Sql(sql) | Question::Bound(Bound { sql, .. }) => is_too_deep(sql),
            Question::Cube(_, _, query) | Question::Report(_, _, query) => {
                let lists = [&query.measures, &query.filter, &query.order].into_iter().flatten();
                lists.chain(&query.having).any(is_too_deep)
            }
        };
        (!found).then_some(()).ok_or_else(|| {
            QueryError::Invalid(format!(
                "the SQL nests too deeply: the limit is {} levels of brackets; use WITH to name parts",
                self.nesting
            ))
        })
    }
}

fn nesting(text: &str) -> usize {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize().unwrap_or_default();
    let depths = tokens.iter().scan(0_usize, |depth, token| {
        match token {
            Token::LParen | Token::LBracket => *depth += 1,
            Token::RParen | Token::RBracket => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

pub(crate) fn too_deep() -> String {
    format!(
        "the SQL nests too deeply: the limits are about {MAX_NESTING} levels of brackets, and {MAX_DEPTH} \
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
    /// For each query that is being visited, the sources before it.
    starts: Vec<usize>,
    /// The name that a `WITH` gives to the query at an address.
    names: HashMap<usize, String>,
    /// The sources of the queries that have these names.
    named_sources: HashMap<String, usize>,
}

impl Size {
    fn add_sources(&mut self, count: usize) -> ControlFlow<String> {
        self.sources += count;
        if self.sources <= MAX_SOURCES {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(format!(
            "the SQL has over {MAX_SOURCES} SELECTs and tables, counting each WITH \
             wherever it is used; split it, or use GROUP BY"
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

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        self.starts.push(self.sources);
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.names.insert(address(&named.query), named.alias.name.value.to_lowercase());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        let sources = self.sources - self.starts.pop().unwrap_or(0);
        if let Some(name) = self.names.remove(&address(query)) {
            let known = self.named_sources.entry(name).or_default();
            *known = sources.max(*known);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, _: &Select) -> ControlFlow<String> {
        self.add_sources(1)
    }

    fn pre_visit_table_factor(&mut self, source: &TableFactor) -> ControlFlow<String> {
        let TableFactor::Table { name, .. } = source else { return self.add_sources(1) };
        let name =
            name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
        self.add_sources(name.and_then(|name| self.named_sources.get(&name).copied()).unwrap_or(1))
    }
}

fn address(query: &Query) -> usize {
    std::ptr::from_ref(query).addr()
}
