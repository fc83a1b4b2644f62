//! A function that is written as a loop over rows, given what it takes and what it gives.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, StringArray};
use arrow::datatypes::DataType;
use cellcube_cube::ColumnType;
use cellcube_cube::vectors::{Vectors, VectorsBuilder, list_type};
use cellcube_vector::{Element, Vector, VectorError};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::arguments::{Arguments, number_element, vector_element, vectors_of};
use crate::error::external;
use crate::types::type_names;

pub(crate) type Outcome<T> = std::result::Result<T, VectorError>;
type Body = dyn Fn(&Given<'_>) -> Outcome<ArrayRef> + Send + Sync;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Vector,
    Number,
    Whole,
    Text,
    Labels,
}

pub(crate) struct Rowwise {
    pub name: String,
    /// Its arguments, as a message shows them.
    pub usage: &'static str,
    pub takes: Vec<Kind>,
    /// How many of those may be left off the end.
    pub optional: usize,
    pub gives: Kind,
    pub body: Arc<Body>,
}

/// The arguments of one batch.
pub(crate) struct Given<'a> {
    arguments: &'a Arguments,
    vectors: Vec<Option<Vectors<'a>>>,
}

struct Function(Rowwise, Signature);

impl Kind {
    fn arrow(self) -> DataType {
        match self {
            Self::Vector => list_type(Element::F64),
            Self::Number => DataType::Float64,
            Self::Whole => DataType::Int64,
            Self::Text => DataType::Utf8,
            Self::Labels => ColumnType::List.arrow(),
        }
    }

    fn coerced(self, given: &DataType) -> Option<DataType> {
        let fits = match self {
            _ if given.is_null() => true,
            Self::Vector => return vector_element(given).map(list_type),
            Self::Number => number_element(given).is_some(),
            Self::Whole => given.is_integer(),
            Self::Text => !given.is_nested(),
            Self::Labels => matches!(given, DataType::List(item) if !item.data_type().is_nested()),
        };
        fits.then(|| self.arrow())
    }
}

impl Given<'_> {
    pub fn count(&self) -> usize {
        self.vectors.len()
    }

    pub fn rows(&self) -> std::ops::Range<usize> {
        0..self.arguments.rows
    }

    pub fn has(&self, place: usize, row: usize) -> bool {
        let argument = &self.arguments.each[place];
        argument.array.is_valid(argument.index(row))
    }

    /// Whether the arguments from this one on are the same in every row.
    pub fn are_constant(&self, from: usize) -> bool {
        self.arguments.each[from..].iter().all(|argument| argument.constant)
    }

    pub fn arrays(&self, from: usize) -> impl Iterator<Item = &ArrayRef> {
        self.arguments.each[from..].iter().map(|argument| &argument.array)
    }

    /// `None` if it is null or empty.
    #[inline]
    pub fn vector(&self, place: usize, row: usize) -> Option<Vector<'_>> {
        let vector = self.vectors[place].as_ref()?.get(self.arguments.each[place].index(row));
        vector.filter(|vector| !vector.is_empty())
    }

    pub fn number(&self, place: usize, row: usize) -> f64 {
        self.arguments.each[place].number(row).to_f64()
    }

    /// One that is negative counts as 0.
    pub fn count_at(&self, place: usize, row: usize) -> usize {
        self.arguments.each[place].int(row).try_into().unwrap_or(0)
    }

    pub fn text(&self, place: usize, row: usize) -> &str {
        self.arguments.each[place].text(row)
    }

    pub fn labels(&self, place: usize, row: usize) -> Option<StringArray> {
        let argument = &self.arguments.each[place];
        let labels = || argument.array.as_list::<i32>().value(argument.index(row));
        self.has(place, row).then(|| labels().as_string().clone())
    }

    /// What `of` gives for each row, or null where an argument is.
    pub fn each<T, Array: FromIterator<Option<T>>>(
        &self,
        mut of: impl FnMut(usize) -> Outcome<Option<T>>,
    ) -> Outcome<Array> {
        self.rows()
            .map(|row| if self.arguments.all_given(row) { of(row) } else { Ok(None) })
            .collect()
    }

    pub fn numbers(&self, of: impl FnMut(usize) -> Outcome<Option<f64>>) -> Outcome<ArrayRef> {
        Ok(Arc::new(self.each::<_, Float64Array>(of)?))
    }

    /// `of` is given an empty vector to fill, whatever is null. One that stays empty is null.
    pub fn vectors(
        &self,
        mut of: impl FnMut(usize, &mut Vec<f64>) -> Outcome<()>,
    ) -> Outcome<ArrayRef> {
        let (mut out, mut own) = (VectorsBuilder::new(Element::F64), Vec::new());
        for row in self.rows() {
            own.clear();
            of(row, &mut own)?;
            out.values.extend(Vector::F64(&own));
            out.end_row(!own.is_empty());
        }
        out.finish().map_err(|error| VectorError::Invalid(error.to_string()))
    }
}

impl From<Rowwise> for ScalarUDF {
    fn from(function: Rowwise) -> Self {
        Function(function, Signature::user_defined(Volatility::Immutable)).into()
    }
}

impl Function {
    fn argument_types(&self, given: &[DataType]) -> Option<Vec<DataType>> {
        let Rowwise { takes, optional, .. } = &self.0;
        let fits = (takes.len() - optional..=takes.len()).contains(&given.len());
        fits.then(|| takes.iter().zip(given).map(|(kind, given)| kind.coerced(given)).collect())?
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    /// Types that do not fit are refused by `return_type`, whose errors DataFusion leaves plain.
    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.argument_types(given).unwrap_or(given.to_vec()))
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let Rowwise { name, usage, gives, .. } = &self.0;
        match self.argument_types(types) {
            Some(_) => Ok(gives.arrow()),
            None => plan_err!("write {name}({usage}); it was given ({})", type_names(types)),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = &Arguments::new(&call)?;
        let vectors = arguments.each.iter().zip(&self.0.takes).map(|(argument, kind)| {
            (*kind == Kind::Vector).then(|| vectors_of(&argument.array)).transpose()
        });
        let given = Given { arguments, vectors: vectors.collect::<Result<_>>()? };
        arguments.result((self.0.body)(&given).map_err(external)?)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

/// One of cellcube's own.
pub(super) fn own(
    (name, usage): (&str, &'static str),
    (takes, optional): (&[Kind], usize),
    gives: Kind,
    body: fn(&Given<'_>) -> Outcome<ArrayRef>,
) -> ScalarUDF {
    Rowwise {
        name: name.to_owned(),
        usage,
        takes: takes.to_vec(),
        optional,
        gives,
        body: Arc::new(body),
    }
    .into()
}
