//! `branch`.

use crate::{Database, Error};
use clap::Args;

use super::columns::{numbers, texts, times};
use super::output::{At, Output, say};

#[derive(Args)]
pub struct Branch {
    /// Such as hedge; with none, the branches are listed
    name: Option<String>,
    /// The version, time or tag at which it begins; by default now
    #[arg(conflicts_with = "at")]
    version: Option<String>,
    #[command(flatten)]
    at: At,
    /// Delete the branch
    #[arg(long, requires = "name", conflicts_with_all = ["version", "at"])]
    delete: bool,
    /// A note to keep with it
    #[arg(long, visible_alias = "reason", value_name = "TEXT", requires = "name")]
    message: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Branch {
    pub fn run(self, database: &Database) -> Result<(), Error> {
        let cube = database.cube();
        let version = cube.version(self.version.as_deref().or(self.at.text()))?;
        if let Some(name) = self.name {
            cube.branch(&name, (!self.delete).then_some(&version), self.message, None)?;
            let outcome = if self.delete {
                "deleted".to_owned()
            } else {
                format!("begun at version {version}")
            };
            return say(&format!("{}: {outcome}", name.to_lowercase()));
        }
        let branches = cube.snapshot_at(&Default::default(), Some(&version))?.branches;
        let all = || branches.values();
        let columns = [
            ("branch", texts(all().map(|own| own.name.clone()))),
            ("base", texts(all().map(|own| own.base.to_string()))),
            ("updated", times(all().map(|own| own.head.1))),
            ("added", numbers(all().map(|own| own.counts.added))),
            ("changed", numbers(all().map(|own| own.counts.changed))),
            ("removed", numbers(all().map(|own| own.counts.removed))),
            ("author", texts(all().map(|own| own.author.clone().unwrap_or_default()))),
            ("message", texts(all().map(|own| own.message.clone().unwrap_or_default()))),
        ];
        self.output.columns(columns, &version)
    }
}
