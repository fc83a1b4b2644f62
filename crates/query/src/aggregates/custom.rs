//! A user's own aggregate of vectors, as DataFusion drives it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::datatypes::{DataType, Field, FieldRef, UInt64Type};
use cellcube_cube::vectors::{VectorsBuilder, list_type};
use cellcube_vector::{Element, Vector, VectorError};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility,
};

use super::accumulators::{Grouped, Single, Sliding};
use super::folders::Folder;
use crate::error::external;
use crate::extension::Named;
use crate::functions::{vector_element, vectors_of};
use crate::types::type_names;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Custom(Named, Signature);

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    own: Vec<f64>,
    rows: u64,
    /// Of the rows' vectors.
    length: usize,
}

impl Custom {
    pub fn function(named: Named) -> AggregateUDF {
        Self(named, Signature::user_defined(Volatility::Immutable)).into()
    }
}

impl AggregateUDFImpl for Custom {
    fn name(&self) -> &str {
        &self.0.0
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(given.iter().map(|own| vector_element(own).map_or(own.clone(), list_type)).collect())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match types {
            [only] if vector_element(only).is_some() => Ok(list_type(Element::F64)),
            _ => plan_err!("write {}(vector); it was given ({})", self.name(), type_names(types)),
        }
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let parts = [
            ("own", self.0.state_type()),
            ("rows", DataType::UInt64),
            ("length", DataType::UInt64),
        ];
        Ok(parts
            .map(|(part, kind)| Field::new(format_state_name(args.name, part), kind, true).into())
            .into())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Single::new(self.0.clone())))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sliding::new(self.0.clone())))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Grouped::new(self.0.clone())))
    }
}

fn lists(vectors: impl Iterator<Item = Option<impl AsRef<[f64]>>>) -> Result<ArrayRef> {
    let mut out = VectorsBuilder::new(Element::F64);
    for vector in vectors {
        vector.iter().for_each(|vector| out.values.extend(Vector::F64(vector.as_ref())));
        out.end_row(vector.is_some());
    }
    Ok(out.finish()?)
}

impl Folder for Named {
    type State = State;

    fn empty(&self) -> State {
        State::default()
    }

    fn add(
        &self,
        states: &mut [State],
        values: &ArrayRef,
        rows: impl Iterator<Item = (usize, usize)>,
    ) -> Result<()> {
        let (vectors, mut spare) = (vectors_of(values)?, Vec::new());
        for (row, group) in rows {
            let Some(vector) = vectors.get(row).filter(|vector| !vector.is_empty()) else {
                continue;
            };
            let state = &mut states[group];
            if state.rows == 0 {
                (state.own, state.length) = (self.1.start(vector.len()), vector.len());
            }
            VectorError::check_lengths(state.length, vector.len()).map_err(external)?;
            self.1.add(&mut state.own, vector.floats(&mut spare));
            state.rows += 1;
        }
        Ok(())
    }

    fn merge(&self, state: &mut State, later: &State) -> Result<()> {
        if state.rows == 0 {
            state.clone_from(later);
        } else if later.rows > 0 {
            VectorError::check_lengths(state.length, later.length).map_err(external)?;
            self.1.merge(&mut state.own, &later.own);
            state.rows += later.rows;
        }
        Ok(())
    }

    fn state_type(&self) -> DataType {
        list_type(Element::F64)
    }

    fn export(&self, states: &[State]) -> Vec<ArrayRef> {
        let numbers =
            |of: fn(&State) -> u64| Arc::new(UInt64Array::from_iter_values(states.iter().map(of)));
        let own = lists(states.iter().map(|state| Some(&state.own)))
            .expect("they have fitted in the budget");
        vec![own, numbers(|state| state.rows), numbers(|state| state.length as u64)]
    }

    fn import(&self, state: &mut State, exported: &[ArrayRef], row: usize) -> Result<()> {
        let [rows, length] =
            [1, 2].map(|part| exported[part].as_primitive::<UInt64Type>().value(row));
        let own =
            vectors_of(&exported[0])?.get(row).map(|own| own.floats(&mut Vec::new()).to_vec());
        Folder::merge(
            self,
            state,
            &State { own: own.unwrap_or_default(), rows, length: length as usize },
        )
    }

    fn finish(&self, states: &[State]) -> Result<ArrayRef> {
        lists(states.iter().map(|state| {
            let mut result = (state.rows > 0).then(|| state.own.clone())?;
            self.1.finish(&mut result, state.rows);
            Some(result)
        }))
    }

    fn heap_bytes(&self, state: &State) -> usize {
        size_of_val(&state.own[..])
    }
}
