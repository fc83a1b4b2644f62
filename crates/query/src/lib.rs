//! SQL over the cube, on DataFusion.
//!
//! Internal to cellcube, with no stable API.
//!
//! A query is parsed and held to its limits ([`sql`]), planned against one snapshot, and checked
//! against the slicer rule. A planner rule then hands the cube every filter, expression and
//! aggregate that sits directly on a table ([`plan`]). The rest runs on a plain scan, through the
//! same [`functions`] and [`aggregates`], and so gives the same answer. A question for one of the
//! model's [`cubes`] becomes such a plan too.

mod aggregates;
mod budget;
mod catalog;
mod conditions;
mod context;
mod cubes;
mod engine;
mod error;
mod functions;
mod guards;
mod model;
mod number_format;
mod plan;
mod plan_cache;
mod question;
mod rollups;
mod session;
mod slicer_rule;
mod sql;
mod system;
mod table_functions;
mod types;

pub use cubes::{CubeInfo, CubeItem, CubePath};
pub use engine::{Engine, STACK_BYTES, runtime};
pub use error::QueryError;
pub use model::MAX_MODEL_BYTES;
pub use number_format::NumberFormat;
pub use question::{About, Answer, Asking, CubeQuery, Look, Options, Question};
pub use sql::MAX_SQL_BYTES;
pub use types::type_name;
