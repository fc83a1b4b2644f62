//! What Postgres's clients expect of a server's SQL: its types, its catalog and its spellings.
//!
//! The catalog has the few tables that tell of tables and columns ([`tables`]). Every other is
//! empty, and is taken out of a query before that is planned ([`vacant`]). So no client's query is
//! known by its text, and a new release of a client needs no change here.

mod arrays;
mod spelling;
mod statements;
mod tables;
mod types;
mod vacant;

pub use arrays::array_items;
pub(crate) use spelling::respell;
pub use statements::{Command, commands};
pub(crate) use tables::{register, tables};
pub use types::{PgType, Scalar};

pub(crate) const SCHEMA: &str = "pg_catalog";

/// As `SHOW` and `current_setting` give them. Those that a client is told as it connects come first.
pub const SETTINGS: [(&str, &str); 17] = [
    ("server_version", "15.0"),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
    ("is_superuser", "off"),
    ("server_version_num", "150000"),
    ("search_path", "public"),
    ("transaction_isolation", "read committed"),
    ("default_transaction_isolation", "read committed"),
    ("transaction_read_only", "on"),
    ("default_table_access_method", "heap"),
    ("max_identifier_length", "128"),
    ("max_index_keys", "32"),
];
pub const ANNOUNCED_SETTINGS: usize = 9;

pub fn setting(name: &str) -> Option<&'static str> {
    SETTINGS.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|&(_, value)| value)
}
