//! Arrow's types as Postgres's.

use arrow::datatypes::{DataType, TimeUnit};
use cellcube_cube::ColumnType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Text,
    Date,
    Timestamp,
    TimestampTz,
    /// For maps, structs and lists of lists.
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PgType {
    pub scalar: Scalar,
    pub is_array: bool,
    /// Of a decimal.
    pub digits: Option<(u8, i8)>,
}

/// Each with its oid, its array's, its size, its category, its short name and its name in SQL.
type Facts = (Scalar, u32, u32, i16, &'static str, &'static str, &'static str);

pub(super) const FACTS: [Facts; 12] = [
    (Scalar::Bool, 16, 1000, 1, "B", "bool", "boolean"),
    (Scalar::Int2, 21, 1005, 2, "N", "int2", "smallint"),
    (Scalar::Int4, 23, 1007, 4, "N", "int4", "integer"),
    (Scalar::Int8, 20, 1016, 8, "N", "int8", "bigint"),
    (Scalar::Float4, 700, 1021, 4, "N", "float4", "real"),
    (Scalar::Float8, 701, 1022, 8, "N", "float8", "double precision"),
    (Scalar::Numeric, 1700, 1231, -1, "N", "numeric", "numeric"),
    (Scalar::Text, 25, 1009, -1, "S", "text", "text"),
    (Scalar::Date, 1082, 1182, 4, "D", "date", "date"),
    (Scalar::Timestamp, 1114, 1115, 8, "D", "timestamp", "timestamp without time zone"),
    (Scalar::TimestampTz, 1184, 1185, 8, "D", "timestamptz", "timestamp with time zone"),
    (Scalar::Json, 114, 199, -1, "U", "json", "json"),
];

/// `char`, `name`, `bpchar` and `varchar`, each with its array, and `oid`.
const AKIN: [(Scalar, u32, u32); 5] = [
    (Scalar::Text, 18, 1002),
    (Scalar::Text, 19, 1003),
    (Scalar::Text, 1042, 1014),
    (Scalar::Text, 1043, 1015),
    (Scalar::Int4, 26, 1028),
];

impl Scalar {
    pub fn one(self) -> PgType {
        PgType { scalar: self, is_array: false, digits: None }
    }

    /// What a parameter of this type is. A decimal's digits are still to be set.
    pub fn kind(self) -> ColumnType {
        match self {
            Self::Bool => ColumnType::Bool,
            Self::Int2 | Self::Int4 | Self::Int8 => ColumnType::Int,
            Self::Float4 | Self::Float8 => ColumnType::Float,
            Self::Numeric => ColumnType::Decimal { precision: 38, scale: 10 },
            Self::Text | Self::Json => ColumnType::Text,
            Self::Date => ColumnType::Date,
            Self::Timestamp => ColumnType::Timestamp,
            Self::TimestampTz => ColumnType::TimestampTz,
        }
    }
}

impl PgType {
    /// What has no counterpart is sent as text.
    pub fn of(data_type: &DataType) -> Self {
        use DataType::*;
        let scalar = match data_type {
            Dictionary(_, values) => return Self::of(values),
            List(item) | LargeList(item) | FixedSizeList(item, _)
                if !item.data_type().is_nested() =>
            {
                return Self { is_array: true, ..Self::of(item.data_type()) };
            }
            &(Decimal128(precision, scale) | Decimal256(precision, scale)) => {
                return Self { digits: Some((precision, scale)), ..Scalar::Numeric.one() };
            }
            Boolean => Scalar::Bool,
            Int8 | UInt8 | Int16 => Scalar::Int2,
            UInt16 | Int32 => Scalar::Int4,
            UInt32 | Int64 | UInt64 => Scalar::Int8,
            Float16 | Float32 => Scalar::Float4,
            Float64 => Scalar::Float8,
            Date32 | Date64 => Scalar::Date,
            Timestamp(_, None) => Scalar::Timestamp,
            Timestamp(_, Some(_)) => Scalar::TimestampTz,
            other if other.is_nested() => Scalar::Json,
            _ => Scalar::Text,
        };
        scalar.one()
    }

    pub fn of_oid(oid: u32) -> Option<Self> {
        let mut all = FACTS.iter().map(|facts| (facts.0, facts.1, facts.2)).chain(AKIN);
        let (scalar, _, array) = all.find(|&(_, one, array)| oid == one || oid == array)?;
        Some(Self { is_array: oid == array, ..scalar.one() })
    }

    fn facts(self) -> Facts {
        FACTS[self.scalar as usize]
    }

    pub fn oid(self) -> u32 {
        if self.is_array { self.facts().2 } else { self.facts().1 }
    }

    pub fn size(self) -> i16 {
        if self.is_array { -1 } else { self.facts().3 }
    }

    /// Postgres's `typmod`.
    pub fn modifier(self) -> i32 {
        self.digits.map_or(-1, |(precision, scale)| {
            (i32::from(precision) << 16 | i32::from(scale) & 0x7ff) + 4
        })
    }

    pub(super) fn name(self, modifier: i64) -> String {
        let digits = Some(modifier - 4).filter(|&both| self.scalar == Scalar::Numeric && both >= 0);
        let digits = digits.map(|both| format!("({},{})", both >> 16, both & 0x7ff));
        format!(
            "{}{}{}",
            self.facts().6,
            digits.unwrap_or_default(),
            if self.is_array { "[]" } else { "" }
        )
    }

    /// The Arrow type from which one value is sent; `None` for those that go as their own text.
    pub fn arrow(self) -> Option<DataType> {
        Some(match self.scalar {
            Scalar::Bool => DataType::Boolean,
            Scalar::Int2 => DataType::Int16,
            Scalar::Int4 => DataType::Int32,
            Scalar::Int8 => DataType::Int64,
            Scalar::Float4 => DataType::Float32,
            Scalar::Float8 => DataType::Float64,
            Scalar::Date => DataType::Date32,
            Scalar::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Scalar::TimestampTz => ColumnType::TimestampTz.arrow(),
            Scalar::Numeric | Scalar::Text | Scalar::Json => return None,
        })
    }
}
