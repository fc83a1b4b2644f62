//! Levels: a table's columns, those of the tables joined to it, parts of dates, and keys of maps.

use std::sync::Arc;

use arrow::datatypes::DataType;
use cellcube_cube::model::JoinSpec;
use cellcube_cube::{
    ColumnType, Matching, Reference, TableSchema, column_name, quoted, suggestion,
};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::functions::datetime::expr_fn::{date_part, to_char};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, ident, lit, when};

use super::{Part, Resolved, Result, fault, table_of};
use crate::functions::{Lookup, vector_element};
use crate::sight::Visible;
use crate::types::type_name;

pub(super) const DATE_PARTS: [&str; 5] = ["year", "quarter", "month", "week", "day"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Level {
    pub name: String,
    pub title: String,
    pub format: Option<String>,
    /// Of the table's columns.
    pub expr: Expr,
    pub data_type: DataType,
}

pub(super) struct Join<'a> {
    pub name: &'a str,
    pub schema: &'a TableSchema,
    reference: Arc<Reference>,
    pub matching: Matching,
    /// What the matching's columns are to equal.
    arguments: Vec<Expr>,
}

impl<'a> Resolved<'a> {
    pub(super) fn join(&self, spec: &'a JoinSpec) -> Result<Join<'a>> {
        let table = table_of(self.snapshot, &spec.table)?;
        let (name, schema) = (&spec.table, &*table.info.schema);
        if schema.key.is_empty() {
            return Err(fault!(
                "`{name}` has no key, so a join to it could double rows; load it with --key"
            ));
        }
        let is_date = |schema: &TableSchema, id: usize| schema.columns[id].kind == ColumnType::Date;
        let as_of = schema.slicers.iter().copied().find(|&id| is_date(schema, id));
        let (mut equal, mut arguments, mut date) = (Vec::new(), Vec::new(), None);
        for (own, other) in &spec.on {
            let (level, Some(id)) = (self.level(own)?, schema.position(&column_name(other))) else {
                let hint = suggestion(other, schema.columns.iter().map(|column| &*column.name));
                return Err(fault!("`{name}` has no column {}; {hint}", quoted(other)));
            };
            let kind = schema.columns[id].kind;
            if level.data_type != kind.arrow() || kind.is_nested() {
                return Err(fault!(
                    "`{own}` is {} and `{name}.{other}` is {kind}, so they cannot be matched; \
                     load one of them with --type, or join on a level that casts it",
                    type_name(&level.data_type)
                ));
            }
            if Some(id) == as_of && date.is_none() {
                date = Some(level.expr);
            } else {
                equal.push(id);
                arguments.push(level.expr);
            }
        }
        let own = &self.table.info.schema;
        let dates: Vec<_> = self
            .slicers()
            .iter()
            .filter_map(|s| own.position(&s.column))
            .filter(|&id| is_date(own, id))
            .collect();
        if let (None, Some(_), &[only]) = (&date, as_of, &dates[..]) {
            date = Some(ident(&own.columns[only].name));
        }
        let is_covered =
            |id: &&usize| equal.contains(id) || (Some(**id) == as_of && date.is_some());
        if let Some(&lacking) = schema.key.iter().find(|id| !is_covered(id)) {
            return Err(fault!(
                "the key of `{name}` is ({}), so a join without `{}` could double rows; add it to `on`",
                schema.names(&schema.key).join(", "),
                schema.columns[lacking].name
            ));
        }
        arguments.extend(date);
        let matching = Matching { equal, as_of };
        Ok(Join {
            name: &spec.name,
            schema,
            reference: table.reference(&matching)?,
            matching,
            arguments,
        })
    }

    /// The level that a name stands for, as it was typed.
    pub fn level(&self, typed: &str) -> Result<Level> {
        let whole = self
            .simple_level(None, &column_name(typed))?
            .filter(|level| level.title == typed.trim());
        whole.map_or_else(|| self.level_at(&Vec::from_iter(typed.split('.').map(str::trim))), Ok)
    }

    /// The level of a name that has been cut at its dots.
    pub(super) fn level_at(&self, path: &[&str]) -> Result<Level> {
        let names: Vec<_> = path.iter().map(|part| column_name(part)).collect();
        let qualified = names.get(1).map(|column| self.simple_level(Some(&names[0]), column));
        let (base, rest) = match qualified.transpose()?.flatten() {
            Some(level) => (Some(level), &path[2..]),
            None => (self.simple_level(None, &names[0])?, &path[1..]),
        };
        let found = base
            .and_then(|base| if rest.is_empty() { Some(base) } else { base.part(&rest.join(".")) });
        found.ok_or_else(|| {
            let (typed, known) = (path.join("."), self.level_names(path.len() > 1));
            let hint = suggestion(&typed, known.iter().map(String::as_str));
            fault!("the cube `{}` has no level or column {}; {hint}", self.name, quoted(&typed))
        })
    }

    /// The cube's own formulas come first, then its table's columns, then each join's in turn.
    pub(super) fn simple_level(&self, table: Option<&str>, name: &str) -> Result<Option<Level>> {
        let named = |title: &str, expr: Expr| {
            let name = table.map_or(name.to_owned(), |table| format!("{table}.{name}"));
            let data_type = expr.get_type(&self.columns)?;
            Ok(Some(Level { name, title: title.to_owned(), format: None, expr, data_type }))
        };
        if let Some(formula) =
            self.spec.levels.iter().find(|level| table.is_none() && level.name == name)
        {
            let expr = self.formula(Part::Level(formula.name.clone()), &formula.expr)?;
            let level: Option<Level> = named(formula.title.as_deref().unwrap_or(name), expr)?;
            return Ok(level.map(|level| Level { format: formula.format.clone(), ..level }));
        }
        let own = &self.table.info.schema;
        let is_join = |table: &str| self.joins.iter().any(|join| join.name == table);
        if let Some(id) =
            own.position(name).filter(|_| table.is_none_or(|t| t == own.name && !is_join(t)))
        {
            return named(&own.columns[id].title, ident(name));
        }
        for join in self.joins.iter().filter(|join| table.is_none_or(|table| table == join.name)) {
            if let Some(id) = join.columns().find(|&id| join.schema.columns[id].name == name) {
                let value = join.look_up(id);
                let shown =
                    self.visible(&join.schema.name).map(|visible| join.masked(&value, visible));
                return named(&join.schema.columns[id].title, shown.transpose()?.unwrap_or(value));
            }
        }
        Ok(None)
    }

    /// Each under its shortest name. `dotted` adds every longer one, but for keys of maps.
    pub(super) fn level_names(&self, dotted: bool) -> Vec<String> {
        let own = self.table.info.schema.columns.iter().map(|column| column.name.clone());
        let mut names: Vec<_> =
            own.chain(self.spec.levels.iter().map(|level| level.name.clone())).collect();
        for join in &self.joins {
            for id in join.columns() {
                let name = &join.schema.columns[id].name;
                let (is_taken, is_matched) = (names.contains(name), join.schema.key.contains(&id));
                names.extend(
                    (dotted || (is_taken && !is_matched)).then(|| format!("{}.{name}", join.name)),
                );
                names.extend((!is_taken).then(|| name.clone()));
            }
        }
        let is_moment =
            |column: &&cellcube_cube::Column| dotted && column.kind.arrow().is_temporal();
        let joined = self.joins.iter().flat_map(|join| &join.schema.columns);
        for column in self.table.info.schema.columns.iter().chain(joined).filter(is_moment) {
            names.extend(DATE_PARTS.map(|part| format!("{}.{part}", column.name)));
        }
        names
    }

    /// Levels and hierarchies, as levels. Each item may list several, with commas.
    pub(super) fn levels(&self, typed: &[String]) -> Result<Vec<Level>> {
        let mut levels: Vec<Level> = Vec::new();
        for name in typed.iter().flat_map(|names| super::query::items(names)) {
            let hierarchy = self.spec.hierarchies.iter().find(|(own, _)| *own == column_name(name));
            for name in
                hierarchy.map_or(vec![name], |(_, all)| all.iter().map(String::as_str).collect())
            {
                let level = self.level(name)?;
                levels.extend(levels.iter().all(|other| other.name != level.name).then_some(level));
            }
        }
        Ok(levels)
    }

    /// Plans a level to the end, which finds the mistakes in its types.
    pub fn check_level(&self, name: &str) -> Result<()> {
        Ok(crate::session::row_expr(self.state, self.level(name)?.expr, &self.columns).map(drop)?)
    }

    /// What a rollup groups by, so as to serve a level.
    pub fn rollup_keys(&self, typed: &str) -> Result<Vec<Expr>> {
        let parts = self.parts(&self.level(typed)?.expr);
        for part in &parts {
            let data_type = part.get_type(&self.columns)?;
            if data_type.is_nested() || data_type.is_floating() {
                return Err(fault!(
                    "a rollup cannot group by `{typed}`, which rests on a column of type {}; leave it out",
                    type_name(&data_type)
                ));
            }
        }
        Ok(parts)
    }

    /// The columns, days of timestamps and entries of maps that an expression is made of.
    pub fn parts(&self, expr: &Expr) -> Vec<Expr> {
        let is_timestamp =
            |expr: &Expr| matches!(expr.get_type(&self.columns), Ok(DataType::Timestamp(..)));
        let mut parts = Vec::new();
        let _ = expr.apply(|node| {
            let is_part = match node {
                Expr::Cast(day) => {
                    *day.field.data_type() == DataType::Date32
                        && day.expr.try_as_col().is_some()
                        && is_timestamp(&day.expr)
                }
                Expr::ScalarFunction(call) => {
                    call.name() == "get_field"
                        && matches!(call.args[..], [Expr::Column(_), Expr::Literal(..)])
                }
                _ => node.try_as_col().is_some(),
            };
            parts.extend(is_part.then(|| node.clone()));
            Ok(if is_part { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
        });
        parts
    }

    /// Joined columns that go by a longer name, as theirs is taken.
    pub fn hidden_columns(&self) -> Vec<String> {
        self.level_names(false).into_iter().filter(|name| name.contains('.')).collect()
    }
}

impl Join<'_> {
    fn look_up(&self, id: usize) -> Expr {
        let function =
            Lookup::function(self.name, self.schema, &self.reference, &self.matching, id);
        function.call(self.arguments.clone())
    }

    /// Null where the joined row is hidden.
    fn masked(&self, value: &Expr, visible: &Visible) -> Result<Expr> {
        let mut is_whole = true;
        let restated = visible.condition.clone().transform_up(|node| {
            let Some(column) = node.try_as_col() else { return Ok(Transformed::no(node)) };
            let id = self.columns().find(|&id| self.schema.columns[id].name == column.name);
            is_whole &= id.is_some();
            Ok(Transformed::yes(id.map_or(node, |id| self.look_up(id))))
        });
        let holds = restated?.data;
        Ok(when(if is_whole { holds } else { lit(false) }, value.clone()).end()?)
    }

    /// Vectors are left out: they would be of another date's scenarios.
    fn columns(&self) -> impl Iterator<Item = usize> {
        (0..self.schema.columns.len())
            .filter(|&id| self.schema.columns[id].kind.element().is_none())
    }
}

impl Level {
    /// Whether rows can be grouped by it.
    pub fn check_groups(&self) -> Result<()> {
        match &self.data_type {
            DataType::Map(..) => {
                Err(fault!("`{0}` is a map; name one of its keys, as in {0}.colour", self.name))
            }
            list if vector_element(list).is_some() => {
                Err(fault!("`{}` holds vectors, which can be measured but are no level", self.name))
            }
            _ => Ok(()),
        }
    }

    /// A part of a date, or a key of a map.
    fn part(self, part: &str) -> Option<Self> {
        let day = match self.data_type {
            DataType::Map(..) if !part.is_empty() => {
                let (name, expr) = (format!("{}.{part}", self.name), get_field(self.expr, part));
                return Some(Self {
                    name,
                    title: part.to_owned(),
                    format: None,
                    expr,
                    data_type: DataType::Utf8,
                });
            }
            DataType::Date32 => self.expr,
            DataType::Timestamp(..) => cast(self.expr, DataType::Date32),
            _ => return None,
        };
        // Each holds its year, so that it names one period, and sorts as time does.
        let part = part.to_lowercase();
        let (expr, data_type) = match &*part {
            "year" => (cast(date_part(lit("year"), day), DataType::Int64), DataType::Int64),
            "quarter" => (to_char(day, lit("%Y-Q%q")), DataType::Utf8),
            "month" => (to_char(day, lit("%Y-%m")), DataType::Utf8),
            "week" => (to_char(day, lit("%G-W%V")), DataType::Utf8),
            "day" => (day, DataType::Date32),
            _ => return None,
        };
        Some(Self {
            name: format!("{}.{part}", self.name),
            title: part,
            format: None,
            expr,
            data_type,
        })
    }
}

pub(crate) fn is_lookup(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<Lookup>())
}
