//! Measures that look around the cube, as they are written: `parent`, `previous` and their kin.
//!
//! Each is planned as a marker, a function that is never run. What it stands for depends on a query's
//! levels and filter, and [`super::looking`] puts that in its place.

use arrow::datatypes::DataType;
use cellcube_cube::ColumnType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::formulas::Scope;
use super::levels::Level;
use super::{Resolved, Result, fault};
use crate::functions::vector_element;

/// The functions that only a cube has, and their arguments.
pub(crate) const OF_CUBES: [(&str, &str); 9] = [
    ("parent", "measure"),
    ("grand_total", "measure"),
    ("previous", "measure"),
    ("filtered", "measure, condition"),
    ("sum_over", "measure, level, ..."),
    ("in_currency", "sum [, sum of values]"),
    ("scenario", "vector, 'label'"),
    ("scenario_window", "vector, 'first', 'last'"),
    ("scenario_labels", "vector"),
];
/// These leave each scenario in its position.
const IN_PLACE: &str = "add subtract multiply divide negate array_positive array_negative array_abs array_cumsum convert_pnl coalesce";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Way {
    Parent,
    GrandTotal,
    Previous,
    /// With these conditions in place of the query's own on the same slicers.
    Slice(Vec<Expr>),
    SumOver(Vec<Level>),
    /// Those of the column with this id.
    Labels(usize),
    /// For a group of one currency and slice.
    Convert,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Marker(Way, DataType, Signature);

impl Way {
    /// With its arguments.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((&call.func.inner().downcast_ref::<Marker>()?.0, &call.args))
    }

    pub fn giving(self, data_type: DataType, arguments: Vec<Expr>) -> Expr {
        let signature = Signature::variadic_any(Volatility::Immutable);
        ScalarUDF::from(Marker(self, data_type, signature)).call(arguments)
    }
}

impl Resolved<'_> {
    /// What a call means, if it is of one of [`OF_CUBES`].
    pub(super) fn call_of_cube(
        &self,
        call: &ast::Function,
        is_of_rows: bool,
    ) -> Result<Option<Expr>> {
        let typed = call.name.to_string().to_lowercase();
        let Some(&(name, usage)) = OF_CUBES.iter().find(|own| own.0 == typed) else {
            return Ok(None);
        };
        let misuse = || fault!("write {name}({usage})");
        if is_of_rows {
            return Err(fault!(
                "`{name}` is of a measure, and no row has one; put it outside any aggregate"
            ));
        }
        let plain = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
            _ => None,
        };
        let arguments: Option<Vec<_>> = match &call.args {
            FunctionArguments::List(list)
                if call.filter.is_none()
                    && call.over.is_none()
                    && list.duplicate_treatment.is_none() =>
            {
                list.args.iter().map(plain).collect()
            }
            _ => None,
        };
        let arguments = arguments.ok_or_else(misuse)?;
        let (first, rest) = arguments.split_first().ok_or_else(misuse)?;
        let measure = self.plan(first.clone(), Scope::Group)?;
        let others = || {
            rest.iter()
                .map(|other| self.plan(other.clone(), Scope::Group))
                .collect::<Result<Vec<_>>>()
        };
        let labels = || self.labels_of(&measure).unwrap_or_else(no_labels);
        let by_label = |function: &str| -> Result<Expr> {
            let arguments = [vec![measure.clone(), labels()], others()?].concat();
            Ok(self.state.scalar_functions()[function].call(arguments))
        };
        Ok(Some(match (name, rest) {
            ("parent", []) => self.marked(Way::Parent, measure)?,
            ("grand_total", []) => self.marked(Way::GrandTotal, measure)?,
            ("previous", []) => {
                self.date_slicer().and_then(|_| self.marked(Way::Previous, measure))?
            }
            ("filtered", [condition]) => {
                self.under_filter(measure, self.planned_condition(condition.clone(), Scope::Row)?)?
            }
            ("sum_over", [_, ..]) => {
                let levels = rest
                    .iter()
                    .map(|level| self.named_level(level).unwrap_or_else(|| Err(misuse())));
                self.sum_over(measure, levels.collect::<Result<_>>()?)?
            }
            ("in_currency", [] | [_]) => self.in_currency(measure.clone(), others()?.pop())?,
            ("scenario", [_]) if self.is_vector(&measure) => by_label("array_at")?,
            ("scenario_window", [_, _]) if self.is_vector(&measure) => by_label("array_between")?,
            ("scenario_labels", []) if self.is_vector(&measure) => labels(),
            _ => return Err(misuse()),
        }))
    }

    pub(super) fn is_vector(&self, expr: &Expr) -> bool {
        expr.get_type(&self.columns).is_ok_and(|own| vector_element(&own).is_some())
    }

    fn marked(&self, way: Way, measure: Expr) -> Result<Expr> {
        Ok(way.giving(measure.get_type(&self.columns)?, vec![measure]))
    }

    pub(super) fn sum_over(&self, measure: Expr, levels: Vec<Level>) -> Result<Expr> {
        levels.iter().try_for_each(Level::check_groups)?;
        Ok(Way::SumOver(levels)
            .giving(self.sum(measure.clone()).get_type(&self.columns)?, vec![measure]))
    }

    pub(super) fn sum(&self, of: Expr) -> Expr {
        self.state
            .aggregate_functions()
            .get("sum")
            .map_or_else(|| sum(of.clone()), |own| own.call(vec![of.clone()]))
    }

    fn under_filter(&self, measure: Expr, condition: Expr) -> Result<Expr> {
        let parts = split_conjunction_owned(condition).into_iter();
        let (of_slices, of_rows): (Vec<_>, Vec<_>) =
            parts.partition(|part| self.is_of_slicers(part));
        let measure = conjunction(of_rows).iter().try_fold(measure, under)?;
        if of_slices.is_empty() { Ok(measure) } else { self.marked(Way::Slice(of_slices), measure) }
    }

    /// The labels of a vector's positions, as a measure; `None` if it has been sorted or cut.
    pub(super) fn labels_of(&self, vector: &Expr) -> Option<Expr> {
        let of_first = |all: &[Expr]| self.labels_of(all.iter().find(|own| self.is_vector(own))?);
        let labelled = |way: Way, argument| way.giving(ColumnType::List.arrow(), vec![argument]);
        match (vector, Way::of(vector)) {
            (_, Some((way @ (Way::Previous | Way::Slice(_)), inner))) => {
                Some(labelled(way.clone(), of_first(inner)?))
            }
            (_, Some((_, inner))) => of_first(inner),
            (Expr::Column(column), _) => Some(labelled(
                Way::Labels(self.table.info.schema.position(&column.name)?),
                lit(true),
            )),
            (Expr::AggregateFunction(call), _) => of_first(&call.params.args),
            (Expr::ScalarFunction(call), _)
                if IN_PLACE.split(' ').any(|own| own == call.name()) =>
            {
                of_first(&call.args)
            }
            (Expr::Case(case), _) => {
                let results =
                    case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
                of_first(&Vec::from_iter(results.map(|result| (**result).clone())))
            }
            _ => None,
        }
    }

    /// The id of the column whose labels a vector has, in the query's own slice.
    pub(super) fn labelled_column(&self, vector: &Expr) -> Option<usize> {
        let labels = self.labels_of(vector)?;
        if let (Way::Labels(id), _) = Way::of(&labels)? { Some(*id) } else { None }
    }

    /// Refuses a function of vectors from two slices. It gives the steps that lead from the query's
    /// slice to that of a vector.
    pub(super) fn check_slices(&self, expr: &Expr) -> Result<Option<Vec<Way>>> {
        let mut children = Vec::new();
        if !matches!(expr, Expr::AggregateFunction(_)) {
            expr.apply_children(|child| {
                children.push(child);
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        let mut all = Vec::new();
        for child in children {
            all.extend(self.check_slices(child)?);
        }
        if all.windows(2).any(|two| two[0] != two[1]) {
            return Err(fault!(
                "this would mix vectors of different scenarios, from two dates or slices; \
                 take a number from each first, as in var - previous(var)"
            ));
        }
        let mut steps =
            all.pop().or_else(|| matches!(expr, Expr::AggregateFunction(_)).then(Vec::new));
        if let (Some(steps), Some((way @ (Way::Previous | Way::Slice(_)), _))) =
            (&mut steps, Way::of(expr))
        {
            steps.push(way.clone());
        }
        Ok(steps.filter(|_| self.is_vector(expr)))
    }
}

pub(super) fn has_marker(expr: &Expr) -> bool {
    crate::repeatable::has(expr, |node| Way::of(node).is_some())
}

pub(super) fn no_labels() -> Expr {
    lit(ScalarValue::try_from(ColumnType::List.arrow()).expect("a list can be null"))
}

/// A measure of only the rows that meet a condition.
pub(super) fn under(measure: Expr, condition: &Expr) -> Result<Expr> {
    let narrow = |node| match node {
        Expr::AggregateFunction(mut call) => {
            let all =
                call.params.filter.take().map(|own| *own).into_iter().chain([condition.clone()]);
            call.params.filter = conjunction(all).map(Box::new);
            Ok(Transformed::new(Expr::AggregateFunction(call), true, TreeNodeRecursion::Jump))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(measure.transform_down(narrow).data()?)
}

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        "around"
    }

    fn signature(&self) -> &Signature {
        &self.2
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.1.clone())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        internal_err!("{:?} was left in a plan", self.0)
    }
}
