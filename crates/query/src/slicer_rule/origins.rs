//! Follows vectors through expressions: along which slicers can two rows' results differ?

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Expr, ExprSchemable, Subquery};

use super::facts::{Pin, Scope};
use super::{Lineage, Slicer, Slicers, Value};

/// Which slices a column's vectors are of: each slicer's name, and what it is fixed to, if it is.
pub(super) type Signature = BTreeSet<(String, Option<Pin>)>;

impl Lineage {
    pub(super) fn slicers_of(&mut self, scope: &Scope<'_>, expr: &Expr) -> Slicers {
        // A plain number belongs to no scenario, whatever it was made from.
        if expr.get_type(scope.schema).is_ok_and(|result| !result.is_nested() && !result.is_null())
        {
            return Slicers::new();
        }
        match expr {
            Expr::Column(name) => scope.column(name).map(|c| c.slicers.clone()).unwrap_or_default(),
            Expr::ScalarSubquery(subquery) => self.of_subquery(scope, subquery),
            Expr::Case(case) => self.of_case(scope, case),
            Expr::ScalarFunction(call)
                if ["coalesce", "nvl", "nvl2", "greatest", "least"].contains(&call.name()) =>
            {
                let choices: Vec<_> =
                    call.args.iter().map(|choice| self.slicers_of(scope, choice)).collect();
                self.one_of(&choices).0
            }
            _ => {
                let mut all = Slicers::new();
                let _ = expr.apply_children(|child| {
                    all.extend(self.slicers_of(scope, child));
                    Ok(TreeNodeRecursion::Continue)
                });
                all
            }
        }
    }

    /// A slicer that a row of the outer query fixes is fixed for that row alone.
    fn of_subquery(&mut self, scope: &Scope<'_>, subquery: &Subquery) -> Slicers {
        let inner = self.subqueries.get(&Arc::as_ptr(&subquery.subquery).addr()).cloned();
        let known = self.facts.known([]);
        let outside = |slicer: Value| {
            let used = |outer: &&Expr| {
                known.get(&slicer).is_some_and(|pin| pin.contains(&format!("{outer:?}")))
            };
            let outer: Vec<_> = subquery.outer_ref_columns.iter().filter(used).collect();
            let opaque = !subquery.outer_ref_columns.is_empty()
                && known.get(&slicer).is_none_or(|pin| pin.starts_with('#'));
            if outer.is_empty() && !opaque {
                return slicer;
            }
            let own = self.copy_of(slicer);
            if let [Expr::OuterReferenceColumn(_, name)] = outer[..] {
                self.facts.follows.extend(scope.column(name).map(|column| (column.value, own)));
            }
            own
        };
        inner.into_iter().flatten().map(outside).collect()
    }

    fn of_case(&mut self, scope: &Scope<'_>, case: &Case) -> Slicers {
        let (mut plain, mut narrowed) = (Vec::new(), Vec::new());
        for (when, then) in &case.when_then_expr {
            let when = *when.clone();
            let condition =
                case.expr.clone().map_or(when.clone(), |subject| Expr::eq(*subject, when));
            let slicers = self.slicers_of(scope, then);
            narrowed.push(self.narrowed(scope, &slicers, &condition));
            plain.push(slicers);
        }
        let otherwise = case.else_expr.as_ref().map(|expr| self.slicers_of(scope, expr));
        narrowed.extend(otherwise.clone());
        plain.extend(otherwise);
        match self.one_of(&narrowed) {
            (all, None) => all,
            _ => self.one_of(&plain).0,
        }
    }

    /// The slicers of vectors that are taken only where `condition` holds.
    pub(super) fn narrowed(
        &mut self,
        scope: &Scope<'_>,
        slicers: &Slicers,
        condition: &Expr,
    ) -> Slicers {
        let mut facts = self.facts.clone();
        scope.learn(condition, &|_| true, &mut facts);
        let known = facts.known([]);
        let narrow = |&slicer: &Value| {
            let Some(pin) = known.get(&slicer) else { return slicer };
            let own = self.copy_of(slicer);
            self.facts.fixed.insert(own, pin.clone());
            own
        };
        slicers.iter().map(narrow).collect()
    }

    /// The slicers of a column that takes each row from one of several sources. If those are of
    /// different slices, the choice itself is one more slicer, which is also returned.
    pub(super) fn one_of(&mut self, sources: &[Slicers]) -> (Slicers, Option<Value>) {
        let mut all: Slicers = sources.iter().flatten().copied().collect();
        let sliced = sources.iter().filter(|source| !source.is_empty());
        let signatures: BTreeSet<_> = sliced.map(|source| self.signature(source)).collect();
        let choice = all.first().filter(|_| signatures.len() > 1).map(|first| {
            let name = self.slicers[first].name.clone();
            let cause = format!(
                "they come from different values of the slicer `{name}`; \
                 take them all from one, group by it"
            );
            self.new_slicer(Slicer { name, cause })
        });
        all.extend(choice);
        (all, choice)
    }

    pub(super) fn signature(&self, slicers: &Slicers) -> Signature {
        let known = self.facts.known([]);
        slicers
            .iter()
            .map(|slicer| (self.slicers[slicer].name.clone(), known.get(slicer).cloned()))
            .collect()
    }

    /// A slicer like this one, of which nothing is known.
    pub(super) fn copy_of(&mut self, slicer: Value) -> Value {
        self.new_slicer(self.slicers[&slicer].clone())
    }

    fn new_slicer(&mut self, slicer: Slicer) -> Value {
        let value = self.fresh(Slicers::new()).value;
        self.slicers.insert(value, slicer);
        value
    }
}
