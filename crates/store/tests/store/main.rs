//! The store's promises, on real SQLite files, or real MySQL servers.

mod cluster;
mod loads;
mod model;
mod place;
mod puts;
