//! The product as its users meet it. One binary, since each one that links DataFusion is slow.

mod bad_input;
mod cells;
mod client;
mod command;
mod crash;
mod cubes;
mod declared;
mod indexes;
mod layouts;
mod memory;
mod model;
mod operations;
mod past;
mod paths;
mod reference;
mod rollups;
mod server;
mod spellings;
mod sql;
mod tables;
mod timeline;
mod triggers;
mod uploads;
mod workspace;
