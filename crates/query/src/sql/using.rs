//! Outer joins with `USING`. DataFusion takes the shared column from one side, whichever has the row.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Join, JoinConstraint, JoinOperator, ObjectName, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins, WildcardAdditionalOptions,
};

const ONE_SIDE: &str = "a RIGHT or FULL join with USING or NATURAL would leave the shared column null in some rows; \
                        write ON a.k = b.k, and select coalesce(a.k, b.k)";
const NO_STAR: &str = "this `*` might take the shared column of a LEFT join from its right side; list the columns, or use ON";

/// Spells out a `*` over a left join, and refuses what cannot be put right.
pub(super) fn put_right(select: &mut Select) -> ControlFlow<&'static str> {
    let mut has_left = false;
    let mut unseen = Vec::from_iter(&select.from);
    while let Some(TableWithJoins { relation, joins }) = unseen.pop() {
        for factor in joins.iter().map(|join| &join.relation).chain([relation]) {
            if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
                unseen.push(table_with_joins);
            }
        }
        for join in joins.iter().filter(|join| shared(join).is_some()) {
            match join.join_operator {
                JoinOperator::Join(_) | JoinOperator::Inner(_) => {}
                JoinOperator::Left(_) | JoinOperator::LeftOuter(_) => has_left = true,
                _ => return ControlFlow::Break(ONE_SIDE),
            }
        }
    }
    let is_star = |item: &SelectItem| matches!(item, SelectItem::Wildcard(_));
    while let Some(place) = select.projection.iter().position(is_star).filter(|_| has_left) {
        let is_plain = select.projection[place].to_string() == "*";
        let Some(items) = stars(&select.from).filter(|_| is_plain) else {
            return ControlFlow::Break(NO_STAR);
        };
        select.projection.splice(place..=place, items);
    }
    ControlFlow::Continue(())
}

/// The columns that a join shares by name, which a natural one does not list.
fn shared(join: &Join) -> Option<&[ObjectName]> {
    use JoinOperator::*;
    match &join.join_operator {
        Join(own) | Inner(own) | Left(own) | LeftOuter(own) | Right(own) | RightOuter(own)
        | FullOuter(own) => match own {
            JoinConstraint::Using(columns) => Some(columns),
            JoinConstraint::Natural => Some(&[]),
            _ => None,
        },
        _ => None,
    }
}

/// `a.*, b.* EXCLUDE (k)`
fn stars(from: &[TableWithJoins]) -> Option<Vec<SelectItem>> {
    let star = |(factor, without): (&TableFactor, Option<&[ObjectName]>)| {
        let name = match factor {
            TableFactor::Table { alias: Some(alias), .. }
            | TableFactor::Derived { alias: Some(alias), .. } => {
                ObjectName::from(vec![alias.name.clone()])
            }
            TableFactor::Table { name, args: None, .. } => name.clone(),
            _ => return None,
        };
        let opt_exclude = without.map(|columns| ExcludeSelectItem::Multiple(columns.to_vec()));
        let options = WildcardAdditionalOptions { opt_exclude, ..Default::default() };
        (without != Some(&[])).then_some(SelectItem::QualifiedWildcard(
            SelectItemQualifiedWildcardKind::ObjectName(name),
            options,
        ))
    };
    let factors = from.iter().flat_map(|own| {
        [(&own.relation, None)]
            .into_iter()
            .chain(own.joins.iter().map(|join| (&join.relation, shared(join))))
    });
    factors.map(star).collect()
}
