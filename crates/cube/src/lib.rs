//! Tables: typed views of cells, written through the store and kept current in memory.
//!
//! Internal to cellcube, with no stable API.
//!
//! - [`write`] turns rows into cells, and checks them against the table;
//! - [`Cube`] follows the log and hands out immutable [`Snapshot`]s;
//! - [`scan`] filters, groups and sums a snapshot's segments where they lie.
//!
//! Nothing here knows SQL. An expression arrives as a [`scan::RowExpr`].

mod catalog;
mod codec;
mod cube;
mod error;
mod names;
pub mod scan;
mod schema;
mod table;
pub mod vectors;
pub mod write;

pub use catalog::{Labels, Shape, Shapes, SliceKey, TableInfo};
pub use cube::{Cube, Snapshot};
pub use error::{CubeError, Place};
pub use names::{column_name, quoted, suggestion, table_name};
pub use schema::{Column, ColumnType, TableSchema};
pub use table::{LiveSegment, Table};

type Result<T> = std::result::Result<T, CubeError>;
