//! An index entry's key: its fields, in bytes that sort as the values do, and then its row key.
//!
//! Frozen. A null is one 0. Any other value is a 1, then big-endian bytes with the sign turned
//! over, or text with each 0 written as 0 255 and with 0 0 at its end.

use crate::field::Typed;
use crate::schema::ColumnType;

pub(super) const NULL: u8 = 0;
pub(super) const PRESENT: u8 = 1;

pub(super) fn write(value: &Typed<'_>, out: &mut Vec<u8>) {
    const SIGN: u64 = 1 << 63;
    out.push(if *value == Typed::Null { NULL } else { PRESENT });
    match *value {
        Typed::Null => {}
        Typed::Bool(value) => out.push(value.into()),
        Typed::Int(value) => out.extend((value.cast_unsigned() ^ SIGN).to_be_bytes()),
        Typed::Float(value) => {
            out.extend((value.to_bits() ^ if value < 0.0 { u64::MAX } else { SIGN }).to_be_bytes());
        }
        Typed::Decimal(units) => out.extend((units ^ i128::MIN).to_be_bytes()),
        Typed::Text(text) => {
            for byte in text.bytes() {
                out.push(byte);
                out.extend((byte == 0).then_some(u8::MAX));
            }
            out.extend([0, 0]);
        }
        Typed::List(_) | Typed::Map(_) | Typed::Packed(_) => {
            unreachable!("the model refuses these")
        }
    }
}

/// Takes one field off the front of a key.
pub(super) fn take<'a>(key: &mut &'a [u8], kind: ColumnType) -> &'a [u8] {
    let bytes = match kind {
        _ if key.first() != Some(&PRESENT) => 1,
        ColumnType::Bool => 2,
        ColumnType::Decimal { .. } => 17,
        ColumnType::Text => key.windows(2).position(|pair| pair == [0, 0]).map_or(0, |end| end + 2),
        _ => 9,
    };
    key.split_off(..bytes).unwrap_or_default()
}
