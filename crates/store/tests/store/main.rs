//! The store's promises, on real SQLite files.

mod loads;
mod model;
mod puts;
