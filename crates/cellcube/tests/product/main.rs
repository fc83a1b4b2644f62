//! The product as its users meet it. One binary, since each one that links DataFusion is slow.

mod bad_input;
mod cells;
mod client;
mod command;
mod crash;
mod declared;
mod indexes;
mod layouts;
mod model;
mod operations;
mod past;
mod reference;
mod server;
mod spellings;
mod sql;
mod tables;
mod timeline;
mod triggers;
mod uploads;
mod workspace;
