//! `delete`.

use cellcube::{Database, Deletion, Error};
use cellcube_ingest::parse_pair;
use clap::Args;

use crate::load::print_report;

#[derive(Args)]
pub struct Delete {
    table: String,
    /// The rows that meet this SQL condition
    #[arg(
        long = "where",
        value_name = "EXPR",
        required_unless_present = "key",
        conflicts_with = "key"
    )]
    condition: Option<String>,
    /// The row with this key; give one for each of the key's columns
    #[arg(long, value_name = "COL=VALUE", value_parser = parse_pair)]
    key: Vec<(String, String)>,
    /// A note to keep with the commit
    #[arg(long, value_name = "TEXT")]
    message: Option<String>,
}

impl Delete {
    pub fn run(self, database: &Database) -> Result<(), Error> {
        let rows = self.condition.map_or(Deletion::Key(self.key), Deletion::Where);
        print_report(database.delete(&self.table, &rows, self.message.as_deref())?)
    }
}
