//! The names by which users know types.

use arrow::datatypes::DataType;
use cellcube_cube::vectors::element_of;

/// A type as `--type` spells it, where it has such a name.
pub fn type_name(data_type: &DataType) -> String {
    match data_type {
        text if text.is_string() => "text".to_owned(),
        whole if whole.is_integer() => "int".to_owned(),
        float if float.is_floating() => "float".to_owned(),
        DataType::Boolean => "bool".to_owned(),
        DataType::Date32 | DataType::Date64 => "date".to_owned(),
        DataType::Timestamp(_, None) => "timestamp".to_owned(),
        DataType::Timestamp(_, Some(_)) => "timestamptz".to_owned(),
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            format!("decimal({precision},{scale})")
        }
        DataType::Map(..) => "map".to_owned(),
        DataType::Dictionary(_, values) => type_name(values),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            element_of(item.data_type()).map_or("list".to_owned(), |element| format!("{element}[]"))
        }
        other => other.to_string().to_lowercase(),
    }
}

pub(crate) fn type_names(types: &[DataType]) -> String {
    types.iter().map(type_name).collect::<Vec<_>>().join(", ")
}
