//! `{"columns": [{"name", "type"}], "rows": [[...]], "version": "..."}`, and whatever else is
//! to be said of it.

use std::io::{self, Write};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, PrimitiveArray, RecordBatch};
use arrow::datatypes::{ArrowPrimitiveType, FieldRef, Float32Type, Float64Type, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::{self, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use cellcube_query::{About, type_name};
use serde_json::{Value, json};

use super::Encoder;

static OPTIONS: LazyLock<EncoderOptions> = LazyLock::new(|| {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats))
});

pub(super) struct Json<'a> {
    out: &'a mut (dyn Write + Send),
    about: About,
    any_rows: bool,
}

impl<'a> Json<'a> {
    pub fn new(
        out: &'a mut (dyn Write + Send),
        schema: &Schema,
        about: &About,
    ) -> io::Result<Self> {
        let column =
            |field: &FieldRef| json!({"name": field.name(), "type": type_name(field.data_type())});
        let columns: Value = schema.fields().iter().map(column).collect();
        write!(out, r#"{{"columns":{columns},"rows":["#)?;
        Ok(Self { out, about: about.clone(), any_rows: false })
    }
}

impl Encoder for Json<'_> {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns = columns.map(|(field, array)| values(field, array));
        let (mut columns, mut text) = (columns.collect::<io::Result<Vec<_>>>()?, Vec::new());
        for row in 0..batch.num_rows() {
            text.clear();
            text.extend_from_slice(if self.any_rows { b",[" } else { b"[" });
            for (place, column) in columns.iter_mut().enumerate() {
                text.extend((place > 0).then_some(b','));
                if column.is_null(row) {
                    text.extend(b"null")
                } else {
                    column.encode(row, &mut text)
                }
            }
            text.push(b']');
            self.out.write_all(&text)?;
            self.any_rows = true;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        let About { version, branch, measure, slicers, parameters, from, warnings, .. } =
            self.about;
        write!(self.out, r#"],"version":{}"#, Value::from(version))?;
        for (name, text) in [("branch", branch), ("measure", measure)] {
            text.into_iter()
                .try_for_each(|text| write!(self.out, r#","{name}":{}"#, Value::from(text)))?;
        }
        for (name, pairs) in [("slicers", slicers), ("parameters", parameters), ("from", from)] {
            if !pairs.is_empty() {
                write!(self.out, r#","{name}":{}"#, Value::from_iter(pairs))?;
            }
        }
        if !warnings.is_empty() {
            write!(self.out, r#","warnings":{}"#, Value::from(warnings))?;
        }
        writeln!(self.out, "}}")
    }
}

pub(crate) fn values<'a>(
    field: &'a FieldRef,
    array: &'a dyn Array,
) -> io::Result<NullableEncoder<'a>> {
    make_encoder(field, array, &OPTIONS).map_err(io::Error::other)
}

/// JSON has no NaN or infinity. Arrow would write null, which means something else, so they are
/// written as the strings `"NaN"`, `"Infinity"` and `"-Infinity"`.
#[derive(Debug)]
struct Floats;

struct FloatEncoder<'a, T: ArrowPrimitiveType>(&'a PrimitiveArray<T>);

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let wide = array.as_primitive_opt::<Float64Type>().map(|a| Box::new(FloatEncoder(a)) as _);
        let narrow =
            array.as_primitive_opt::<Float32Type>().map(|a| Box::new(FloatEncoder(a)) as _);
        Ok(wide.or(narrow).map(|encoder| NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

impl<T: ArrowPrimitiveType<Native: Into<f64> + serde::Serialize>> writer::Encoder
    for FloatEncoder<'_, T>
{
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.0.value(row).into() {
            f64::INFINITY => out.extend(br#""Infinity""#),
            f64::NEG_INFINITY => out.extend(br#""-Infinity""#),
            value if value.is_nan() => out.extend(br#""NaN""#),
            _ => serde_json::to_writer(out, &self.0.value(row)).expect("memory takes any number"),
        }
    }
}
