//! The product as its users meet it. One binary, since each one that links DataFusion is slow.

mod bad_input;
mod command;
mod crash;
mod layouts;
mod model;
mod reference;
mod server;
mod spellings;
mod sql;
mod tables;
mod workspace;
