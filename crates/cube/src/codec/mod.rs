//! Rows as the bodies of cells. `docs/format.md` gives the bytes.

mod batch;
mod decode;
mod encode;

pub(crate) use batch::{decode_batch, encode_batch};
pub(crate) use decode::{ScalarBuilder, Value, decode_keys, split_row};
pub(crate) use encode::RowEncoder;

/// One row of a table with a key.
pub(crate) const ROW_COLUMN: &str = "$row";
/// A batch of rows of one slice of a table with no key.
pub(crate) const ROWS_COLUMN: &str = "$rows";
/// Which rows of the `$rows` cell with the same row key are still there.
pub(crate) const KEPT_COLUMN: &str = "$kept";
