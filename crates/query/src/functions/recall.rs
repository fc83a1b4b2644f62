//! What an earlier step of a query has worked out, as a function of the keys under which it was.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use arrow::util::display::array_value_to_string;
use cellcube_cube::memory::Reservation;
use cellcube_cube::quoted;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

/// Finds rows by their keys. A null equals a null, and with no keys all rows are the first.
#[derive(Debug)]
pub(crate) struct Index {
    types: Vec<DataType>,
    converter: RowConverter,
    rows: HashMap<Box<[u8]>, u32>,
}

impl Index {
    /// Of equal rows it keeps the first.
    pub fn new(keys: &[ArrayRef]) -> Result<Self> {
        let types = Vec::from_iter(keys.iter().map(|key| key.data_type().clone()));
        let converter = RowConverter::new(types.iter().cloned().map(SortField::new).collect())?;
        let mut this = Self { types, converter, rows: HashMap::new() };
        for (key, row) in this.encoded(keys)?.iter().zip(0..) {
            this.rows.entry(key.data().into()).or_insert(row);
        }
        Ok(this)
    }

    fn encoded(&self, keys: &[ArrayRef]) -> Result<Rows> {
        let keys = keys.iter().zip(&self.types).map(|(key, own)| cast(key, own));
        Ok(self.converter.convert_columns(&keys.collect::<Result<Vec<_>, _>>()?)?)
    }

    pub fn find(&self, keys: &[ArrayRef], rows: usize) -> Result<UInt32Array> {
        if keys.is_empty() {
            return Ok(vec![0; rows].into());
        }
        Ok(self.encoded(keys)?.iter().map(|key| self.rows.get(key.data()).copied()).collect())
    }
}

#[derive(Debug)]
pub(crate) struct Recall {
    /// No other has the same, in any process, so that no cache takes one for another.
    name: String,
    index: Index,
    keys: Vec<ArrayRef>,
    values: ArrayRef,
    /// With this, keys that it lacks are an error, and it has `{}` in their place. Otherwise they give null.
    pub complaint: Option<String>,
    pub held: Option<Reservation>,
    signature: Signature,
}

impl Recall {
    pub fn new(keys: &[ArrayRef], values: ArrayRef) -> Result<Self> {
        let name = format!("recall_{}", uuid::Uuid::new_v4().simple());
        let signature = Signature::any(keys.len(), Volatility::Immutable);
        Ok(Self {
            name,
            index: Index::new(keys)?,
            keys: keys.to_vec(),
            values,
            complaint: None,
            held: None,
            signature,
        })
    }

    /// Its keys, and then its values.
    pub fn columns(&self) -> Vec<ArrayRef> {
        self.keys.iter().chain([&self.values]).cloned().collect()
    }

    pub fn call(self, keys: Vec<Expr>) -> Result<Expr> {
        Ok(match (keys.is_empty(), self.values.is_empty()) {
            (true, true) => lit(ScalarValue::try_from(self.values.data_type())?),
            (true, false) => lit(ScalarValue::try_from_array(&self.values, 0)?),
            (false, _) => ScalarUDF::from(self).call(keys),
        })
    }
}

/// One row of some columns, for a message.
pub(crate) fn shown(columns: &[ArrayRef], row: usize) -> String {
    let text = |column: &ArrayRef| match array_value_to_string(column, row) {
        Ok(text) if column.is_valid(row) => quoted(&text),
        _ => "null".to_owned(),
    };
    Vec::from_iter(columns.iter().map(text)).join(", ")
}

impl ScalarUDFImpl for Recall {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.values.data_type().clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let keys = call.args.iter().map(|key| key.to_array(call.number_rows));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let rows = self.index.find(&keys, call.number_rows)?;
        if let Some(complaint) = &self.complaint
            && let Some(lacking) = rows.iter().position(|row| row.is_none())
        {
            return exec_err!("{}", complaint.replacen("{}", &shown(&keys, lacking), 1));
        }
        Ok(ColumnarValue::Array(take(&self.values, &rows, None)?))
    }
}

impl PartialEq for Recall {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Recall {}

impl Hash for Recall {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
