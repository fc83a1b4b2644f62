//! Reads a function's arguments row by row, without repeating a constant for every row.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{filter, is_not_null};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use cellcube_cube::vectors::{Vectors, VectorsBuilder, as_vector, element_of};
use cellcube_vector::{Element, Number};
use datafusion::common::{Result, ScalarValue, exec_err, internal_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

/// The element type in which a list of numbers is worked on; `None` for any other type.
pub(crate) fn vector_element(data_type: &DataType) -> Option<Element> {
    use DataType::{FixedSizeList, LargeList, List};
    let (List(field) | LargeList(field) | FixedSizeList(field, _)) = data_type else { return None };
    element_of(field.data_type()).or_else(|| number_element(field.data_type()))
}

/// The wide type in which a number is worked on.
pub(super) fn number_element(data_type: &DataType) -> Option<Element> {
    match data_type {
        whole if whole.is_integer() => Some(Element::I64),
        other if other.is_numeric() || other.is_null() => Some(Element::F64),
        _ => None,
    }
}

/// Views a list array that has been cast to a vector type. A null element is an error: skipping
/// it would shift every later scenario.
pub(crate) fn vectors_of(array: &ArrayRef) -> Result<Vectors<'_>> {
    if has_null_elements(array) {
        return exec_err!(
            "a vector holds a null element; replace it with array_replace_all(v, NULL, 0), \
             or leave it out of array_agg with FILTER (WHERE x IS NOT NULL)"
        );
    }
    Vectors::new(array)
        .ok_or_else(|| internal_datafusion_err!("not a vector: {}", array.data_type()))
}

fn has_null_elements(array: &ArrayRef) -> bool {
    array.as_list_opt::<i32>().is_some_and(|list| {
        list.values().null_count() > 0 && list.iter().flatten().any(|row| row.null_count() > 0)
    })
}

pub(super) struct Arguments {
    pub each: Vec<Argument>,
    /// How many results to make: one, if every argument is a constant.
    pub rows: usize,
}

pub(super) struct Argument {
    pub array: ArrayRef,
    pub constant: bool,
}

impl Arguments {
    pub fn new(call: &ScalarFunctionArgs) -> Result<Self> {
        let argument = |value: &ColumnarValue| match value {
            ColumnarValue::Array(array) => Ok(Argument { array: array.clone(), constant: false }),
            ColumnarValue::Scalar(one) => Ok(Argument { array: one.to_array()?, constant: true }),
        };
        let each: Vec<_> = call.args.iter().map(argument).collect::<Result<_>>()?;
        let rows = each.iter().find(|argument| !argument.constant).map_or(1, |a| a.array.len());
        Ok(Self { each, rows })
    }

    pub fn all_given(&self, row: usize) -> bool {
        self.each.iter().all(|argument| argument.array.is_valid(argument.index(row)))
    }

    pub fn result(&self, array: ArrayRef) -> Result<ColumnarValue> {
        if self.each.iter().all(|argument| argument.constant) {
            return Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&array, 0)?));
        }
        Ok(ColumnarValue::Array(array))
    }
}

impl Argument {
    pub fn index(&self, row: usize) -> usize {
        if self.constant { 0 } else { row }
    }

    pub fn number(&self, row: usize) -> Number {
        match self.array.as_primitive_opt::<Int64Type>() {
            Some(whole) => Number::Int(whole.value(self.index(row))),
            None => Number::Float(self.array.as_primitive::<Float64Type>().value(self.index(row))),
        }
    }

    pub fn int(&self, row: usize) -> i64 {
        self.array.as_primitive::<Int64Type>().value(self.index(row))
    }

    pub fn text(&self, row: usize) -> &str {
        self.array.as_string::<i32>().value(self.index(row))
    }

    pub fn drop_null_elements(&mut self, element: Element) -> Result<()> {
        if has_null_elements(&self.array) {
            let mut out = VectorsBuilder::new(element);
            for row in self.array.as_list::<i32>().iter() {
                if let Some(row) = &row {
                    let kept = filter(row, &is_not_null(row)?)?;
                    out.values.extend(as_vector(&kept).expect("numbers"));
                }
                out.end_row(row.is_some());
            }
            self.array = out.finish()?;
        }
        Ok(())
    }
}
