//! Takes the catalog's empty tables out of a query. What is joined to one gives no row, and what is
//! taken from one is null. The rest of such a `SELECT` is never planned, so it may be any SQL.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArguments, GroupByExpr, Ident, JoinOperator, Query, Select, SelectItem, SetExpr,
    TableFactor, Value, visit_expressions_mut,
};

use super::spelling::{own_name, template};

const EMPTY: &str = "aggregate am amop attrdef auth_members cast collation constraint conversion \
    default_acl depend description enum event_trigger extension foreign_data_wrapper foreign_server \
    foreign_table index indexes inherits language matviews opclass operator partitioned_table policy \
    proc publication publication_namespace publication_rel range rewrite seclabel sequence sequences \
    shdescription statistic_ext stats subscription tablespace trigger user user_mapping views";

fn null() -> Expr {
    Expr::value(Value::Null)
}

fn truth(value: bool) -> Expr {
    Expr::value(Value::Boolean(value))
}

/// What an expression comes to, if it is of a subquery with no rows.
pub(super) fn value(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::Subquery(query) => is_empty(&query.body).then(null),
        Expr::Exists { subquery, negated } | Expr::InSubquery { subquery, negated, .. } => {
            is_empty(&subquery.body).then(|| truth(*negated))
        }
        Expr::Function(call) => match &call.args {
            FunctionArguments::Subquery(query) if is_empty(&query.body) => {
                Some(template("CAST(NULL AS TEXT[])", None))
            }
            _ => None,
        },
        _ => None,
    }
}

/// Those within it have been cleared.
pub(super) fn clear(query: &mut Query) {
    let mut dropped = Vec::new();
    if clear_body(&mut query.body, &mut dropped) {
        query.order_by = None;
    }
    if !dropped.is_empty() {
        let _ = visit_expressions_mut(query, |expr| {
            if let Expr::CompoundIdentifier(parts) = expr
                && let [.., table, _] = &parts[..]
                && dropped.contains(&table.value.to_lowercase())
            {
                *expr = null();
            }
            ControlFlow::<()>::Continue(())
        });
    }
}

fn is_empty(body: &SetExpr) -> bool {
    match body {
        SetExpr::Select(select) => select.from.is_empty() && select.selection == Some(truth(false)),
        SetExpr::Query(query) => is_empty(&query.body),
        SetExpr::SetOperation { left, right, .. } => is_empty(left) && is_empty(right),
        _ => false,
    }
}

/// What a query calls it, if it is an empty one.
fn empty_name(source: &TableFactor) -> Option<String> {
    let (own, alias) = match source {
        // No table has options.
        TableFactor::Table { args: Some(given), alias, .. } => given
            .args
            .first()?
            .to_string()
            .ends_with(".reloptions")
            .then_some((String::new(), alias))?,
        TableFactor::Table { name, alias, .. } => {
            let own = own_name(name)?;
            EMPTY
                .split(' ')
                .any(|known| own.strip_prefix("pg_") == Some(known))
                .then_some((own, alias))?
        }
        TableFactor::Derived { subquery, alias, .. } => {
            is_empty(&subquery.body).then_some((String::new(), alias))?
        }
        TableFactor::NestedJoin { table_with_joins, alias } => {
            (empty_name(&table_with_joins.relation)?, alias)
        }
        _ => return None,
    };
    Some(alias.as_ref().map_or(own, |alias| alias.name.value.to_lowercase()))
}

/// Says whether nothing is left of its tables.
fn clear_body(body: &mut SetExpr, dropped: &mut Vec<String>) -> bool {
    match body {
        SetExpr::Select(select) => clear_select(select, dropped),
        SetExpr::SetOperation { left, right, .. } => {
            clear_body(left, dropped) & clear_body(right, dropped)
        }
        _ => false,
    }
}

fn clear_select(select: &mut Select, dropped: &mut Vec<String>) -> bool {
    let (mut is_void, before) = (false, dropped.len());
    for tables in &mut select.from {
        is_void |= empty_name(&tables.relation).is_some();
        tables.joins.retain(|join| {
            let Some(name) = empty_name(&join.relation) else { return true };
            match join.join_operator {
                JoinOperator::Left(_) | JoinOperator::LeftOuter(_) => dropped.push(name),
                _ => is_void = true,
            }
            false
        });
    }
    if !is_void && dropped.len() == before {
        return false;
    }
    let is_grouped =
        !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    let mut counts = false;
    for (place, item) in select.projection.iter_mut().enumerate() {
        let named = name_of(item).map(|(alias, expr)| (alias, expr.clone()));
        let Some((alias, mut expr)) =
            named.or(is_void.then(|| (Ident::new(format!("column{place}")), null())))
        else {
            continue;
        };
        if is_void {
            let is_count = matches!(&expr, Expr::Function(call) if own_name(&call.name).as_deref() == Some("count"));
            counts |= is_count && !is_grouped;
            expr = if is_count { template("0", None) } else { null() };
        }
        let is_dropped = |parts: &[Ident]| matches!(parts, [.., table, _] if dropped.contains(&table.value.to_lowercase()));
        if is_void || matches!(&expr, Expr::CompoundIdentifier(parts) if is_dropped(parts)) {
            *item = SelectItem::ExprWithAlias { expr, alias };
        }
    }
    if is_void {
        (select.from, select.having, select.distinct) = (Vec::new(), None, None);
        select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
        select.selection = Some(truth(counts));
    }
    is_void
}

pub(super) fn name_of(item: &SelectItem) -> Option<(Ident, &Expr)> {
    match item {
        SelectItem::ExprWithAlias { expr, alias } => Some((alias.clone(), expr)),
        SelectItem::UnnamedExpr(expr @ Expr::Identifier(name)) => Some((name.clone(), expr)),
        SelectItem::UnnamedExpr(expr @ Expr::CompoundIdentifier(parts)) => {
            Some((parts.last()?.clone(), expr))
        }
        _ => None,
    }
}
