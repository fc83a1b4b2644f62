//! `in_currency`: each currency's total is converted at its own shocked rate, and those are added up.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, StringArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Float64Type};
use cellcube_cube::model::{CubeSpec, RatesSpec};
use cellcube_cube::vectors::{VectorsBuilder, list_type};
use cellcube_cube::{ColumnType, Shape, quoted};
use cellcube_vector::{Element, Vector};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, ident, lit};

use super::around::Way;
use super::grid::Grid;
use super::looking::Grain;
use super::parameters::CURRENCY;
use super::{Resolved, Result, fault, table_of};
use crate::functions::{Index, Recall, shown, vectors_of};

/// What one unit of a currency is worth in the base, and by what share that moves in each scenario.
#[derive(Clone)]
struct Rate {
    spot: f64,
    moves: Vec<f64>,
}

impl Resolved<'_> {
    fn rates(&self) -> Result<&RatesSpec> {
        self.spec.rates.as_ref().ok_or_else(|| {
            fault!("the cube `{}` has no `rates`; name their table in the model", self.name)
        })
    }

    pub fn check_rates(&self) -> Result<()> {
        let RatesSpec { table, currency, spot, moves, .. } = self.rates()?;
        let (own, schema) = (&self.table.info.schema, &table_of(self.snapshot, table)?.info.schema);
        let kind = |name: &String| schema.position(name).map(|id| schema.columns[id].kind);
        let is_shared = |id: &usize| {
            let column = &schema.columns[*id];
            own.slicers.iter().any(|&id| {
                (&own.columns[id].name, own.columns[id].kind) == (&column.name, column.kind)
            })
        };
        let mut key = schema.key.iter().filter(|id| !schema.slicers.contains(id));
        Err(
            if kind(currency) != Some(ColumnType::Text)
                || self.level(currency)?.data_type != DataType::Utf8
            {
                fault!("`{currency}` must be text, both in the cube and in `{table}`")
            } else if (key.next().copied(), key.next()) != (schema.position(currency), None) {
                fault!(
                    "`{table}` must have one row for each currency; load it with --key {currency}"
                )
            } else if !schema.slicers.iter().all(is_shared) {
                fault!(
                    "each slicer of `{table}` must be one of `{}` too, with the same name and type",
                    own.name
                )
            } else if !kind(spot).is_some_and(|kind| kind.arrow().is_numeric()) {
                fault!(
                    "`{table}` has no column of numbers named `{spot}`; say which holds the rate, with `spot`"
                )
            } else if let Some(moves) =
                moves.as_ref().filter(|name| kind(name).and_then(ColumnType::element).is_none())
            {
                fault!(
                    "`{table}` has no column of vectors named `{moves}`; say which holds the shocks, with `moves`"
                )
            } else {
                return Ok(());
            },
        )
    }

    pub(super) fn in_currency(&self, amount: Expr, value: Option<Expr>) -> Result<Expr> {
        let currency = self.level(&self.rates()?.currency)?;
        let is_sum = |expr: &Expr| matches!(expr, Expr::AggregateFunction(call) if call.func.name() == "sum" && !call.params.distinct);
        let is_vector = self.is_vector(&amount);
        if !is_sum(&amount)
            || value
                .as_ref()
                .is_some_and(|value| !is_vector || !is_sum(value) || self.is_vector(value))
        {
            return Err(fault!(
                "only sums can be converted and added up; write in_currency(sum(pnl), sum(value)), and take the VaR of that"
            ));
        }
        self.parameters.get(CURRENCY)?;
        let schema = &self.table.info.schema;
        let slicers = schema.names(&schema.slicers).into_iter().map(|name| self.level(name));
        let levels = slicers.chain([Ok(currency)]).collect::<Result<_>>()?;
        let data_type = if is_vector { list_type(Element::F64) } else { DataType::Float64 };
        self.sum_over(
            Way::Convert
                .giving(data_type, vec![amount, value.unwrap_or(lit(ScalarValue::Float64(None)))]),
            levels,
        )
    }

    /// The grain has the currency, and each of the table's slicers.
    pub(super) fn converted(&self, arguments: &[Expr], grain: &Grain<'_>) -> Result<Expr> {
        self.check_rates()?;
        let (spec, schema) = (self.rates()?, &self.table.info.schema);
        let (slices, wanted) =
            (self.slices_within(grain.conditions)?, &self.parameters.get(CURRENCY)?.value);
        let has_moves = self.is_vector(&arguments[0]);
        let column = self.labelled_column(&arguments[0]);
        if has_moves && column.is_none() {
            return Err(fault!(
                "a vector that has been sorted or cut cannot be converted; convert it first"
            ));
        }
        let plain = CubeSpec { table: spec.table.clone(), ..CubeSpec::default() };
        let rates = Resolved::new(self.state, self.snapshot, &spec.table, &plain)?;
        let (names, theirs) = (schema.names(&schema.slicers), &rates.table.info.schema);

        let (mut places, mut currencies, mut spots) = (Vec::new(), Vec::new(), Vec::new());
        let mut moves = VectorsBuilder::new(Element::F64);
        let shared = theirs.names(&theirs.slicers).into_iter().map(|name| {
            (
                name,
                slices.values[names.iter().position(|&own| own == name).expect("it was checked")]
                    .clone(),
            )
        });
        let (shared, keys): (Vec<_>, Vec<_>) = shared.unzip();
        let table = Table::read(&rates, spec, &shared, &keys, has_moves)?;
        for (place, (_, shapes)) in slices.each.iter().enumerate() {
            let shape = column.and_then(|column| shapes.get(&column));
            let mut all = table.rates(place, shape)?;
            all.insert(spec.base.clone(), Rate::even(shape));
            let unit = all
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
                .map(|(_, rate)| rate.clone());
            let Some(unit) = unit else {
                let mut known = slices.values.clone();
                known.push(Arc::new(StringArray::from(vec![&**wanted; slices.each.len()])));
                return Err(fault!("{}", lacking(spec).replacen("{}", &shown(&known, place), 1)));
            };
            for (currency, rate) in all {
                let crossed = rate
                    .moves
                    .iter()
                    .zip(&unit.moves)
                    .map(|(own, unit)| (own - unit) / (1.0 + unit));
                moves.values.extend(Vector::F64(&Vec::from_iter(crossed)));
                moves.end_row(true);
                places.push(place as u32);
                currencies.push(currency);
                spots.push(rate.spot / unit.spot);
            }
        }

        let mut keys = take_arrays(&slices.values, &UInt32Array::from(places), None)?;
        keys.push(Arc::new(StringArray::from(currencies)));
        let levels =
            names.iter().map(|&name| ident(name)).chain([self.level(&spec.currency)?.expr]);
        let columns = Vec::from_iter(
            levels.map(|level| grain.column_of(&level).expect("it is summed over").clone()),
        );
        let recalled = |values: ArrayRef| {
            let mut recall = Recall::new(&keys, values)?;
            recall.complaint = Some(lacking(spec));
            recall.call(columns.clone())
        };
        let spot = recalled(Arc::new(Float64Array::from(spots)))?;
        Ok(match has_moves {
            true => self.state.scalar_functions()["convert_pnl"]
                .call([arguments, &[recalled(moves.finish()?)?, spot]].concat()),
            false => arguments[0].clone().cast_to(&DataType::Float64, &self.columns)? * spot,
        })
    }
}

fn lacking(spec: &RatesSpec) -> String {
    format!(
        "there is no rate for {{}} in `{}`; load it, or leave that currency out with `where`",
        spec.table
    )
}

impl Rate {
    fn even(shape: Option<&Shape>) -> Self {
        Self { spot: 1.0, moves: vec![0.0; shape.map_or(0, |shape| shape.length)] }
    }
}

/// The rows of the table of rates that some slices of facts need.
struct Table<'a> {
    name: &'a str,
    /// Its slicers, and then the currency, the spot rate and any moves.
    grid: Grid,
    /// For each slice of facts, its rows there and the shape of their moves.
    slices: Vec<(Vec<usize>, Option<&'a Shape>)>,
}

impl<'a> Table<'a> {
    /// `keys` has the values that the slices of facts have for its `slicers`.
    fn read(
        rates: &Resolved<'a>,
        spec: &'a RatesSpec,
        slicers: &[&str],
        keys: &[ArrayRef],
        has_moves: bool,
    ) -> Result<Self> {
        let among = |(&name, values): (&&str, &ArrayRef)| {
            let each =
                (0..values.len()).map(|row| ScalarValue::try_from_array(values, row).map(lit));
            Ok(ident(name).in_list(each.collect::<datafusion::common::Result<_>>()?, false))
        };
        let conditions = slicers.iter().zip(keys).map(among).collect::<Result<Vec<_>>>()?;
        let moves = spec.moves.as_ref().filter(|_| has_moves);
        let own = [ident(&spec.currency), cast(ident(&spec.spot), DataType::Float64)]
            .into_iter()
            .chain(moves.map(ident));
        let grid = rates.run(
            rates
                .filtered(&conditions)?
                .project(slicers.iter().map(|&name| ident(name)).chain(own))?,
            slicers.len(),
        )?;

        let theirs = rates.slices_within(&conditions)?;
        let (index, column) = (
            Index::new(&theirs.values)?,
            moves.and_then(|name| rates.table.info.schema.position(name)),
        );
        let mut rows = vec![Vec::new(); theirs.each.len()];
        for (row, slice) in index.find(&grid.keys, grid.rows)?.iter().enumerate() {
            rows[slice.expect("each row is of a slice") as usize].push(row);
        }
        let of_slice = |slice: Option<u32>| {
            let (_, shapes) = theirs.each.get(slice? as usize)?;
            Some((rows[slice? as usize].clone(), column.and_then(|column| shapes.get(&column))))
        };
        let slices =
            index.find(keys, 1)?.iter().map(|slice| of_slice(slice).unwrap_or_default()).collect();
        Ok(Self { name: &spec.table, grid, slices })
    }

    /// By currency, with moves in the order of the facts' `shape`. One that lacks a part is left out.
    fn rates(&self, slice: usize, shape: Option<&Shape>) -> Result<HashMap<String, Rate>> {
        // With no slicers, it has the same rows for every slice.
        let (rows, own) = &self.slices[if self.grid.keys.is_empty() { 0 } else { slice }];
        let order = shape.zip(*own).map(|(wanted, own)| self.order(wanted, own)).transpose()?;
        let (currencies, spots) = (
            self.grid.values[0].as_string::<i32>(),
            self.grid.values[1].as_primitive::<Float64Type>(),
        );
        let (moves, mut all) = (
            self.grid.values.get(2).filter(|_| shape.is_some()).map(vectors_of).transpose()?,
            HashMap::new(),
        );
        for &row in rows.iter().filter(|&&row| spots.is_valid(row)) {
            let mut rate = Rate { spot: spots.value(row), ..Rate::even(shape) };
            if let Some(moves) = &moves {
                let (Some(vector), Some(order)) = (moves.get(row), &order) else { continue };
                rate.moves = order.iter().map(|&index| vector.number(index).to_f64()).collect();
            }
            if rate.spot <= 0.0 || rate.moves.iter().any(|&moved| moved <= -1.0) {
                return Err(fault!(
                    "`{}` makes {} worth nothing or less; a spot rate is over 0, and a move is a share, such as -0.02",
                    self.name,
                    quoted(currencies.value(row))
                ));
            }
            all.insert(currencies.value(row).to_owned(), rate);
        }
        Ok(all)
    }

    fn order(&self, wanted: &Shape, own: &Shape) -> Result<Vec<usize>> {
        let (name, remedy) = (self.name, "load rates for the same scenarios as the facts");
        let (Some(labels), Some(theirs)) = (&wanted.labels, &own.labels) else {
            let misfit = || {
                fault!(
                    "`{name}` has {} scenarios, and the facts have {}; {remedy}",
                    own.length,
                    wanted.length
                )
            };
            return (own.length == wanted.length)
                .then(|| (0..own.length).collect())
                .ok_or_else(misfit);
        };
        let places: HashMap<_, _> = theirs.iter().zip(0..).collect();
        let place = |label: &String| {
            places
                .get(label)
                .copied()
                .ok_or_else(|| fault!("`{name}` lacks the scenario {}; {remedy}", quoted(label)))
        };
        labels.iter().map(place).collect()
    }
}
