//! SQL over the cube, on DataFusion.
//!
//! Internal to cellcube, with no stable API.
//!
//! A query is parsed and held to its limits ([`sql`]), planned against one snapshot, and checked
//! against the slicer rule. A planner rule then hands the cube every filter, expression and
//! aggregate that sits directly on a table ([`plan`]). The rest runs on a plain scan, through the
//! same [`functions`] and [`aggregates`], and so gives the same answer.

mod aggregates;
mod catalog;
mod engine;
mod error;
mod functions;
mod guards;
mod model;
mod plan;
mod slicer_rule;
mod sql;
mod table_functions;
mod types;

pub use engine::{Answer, Engine, runtime};
pub use error::QueryError;
pub use model::{MAX_MODEL_BYTES, compile_model};
pub use sql::MAX_SQL_BYTES;
pub use types::type_name;
