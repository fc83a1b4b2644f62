//! Looks for damage, and changes nothing.

use std::collections::HashSet;

use crate::backend::{BatchState, Result};
use crate::store::Store;
use crate::version::Version;

impl Store {
    /// Reports each fault of the files, the cells, their keys and the commits.
    pub fn verify(&self, report: &mut dyn FnMut(String)) {
        let mut committed = HashSet::new();
        let mut check_commits = || -> Result<()> {
            for entry in self.commits(&[], &Version::default(), &self.version()?)? {
                let version = &entry.commit.version;
                for change in &entry.commit.tables {
                    let mut spans = 0;
                    for &batch in &change.batches {
                        committed.insert(batch);
                        spans += self.spans(batch)?.len();
                        let expected = BatchState::Committed(version.commit_number());
                        if self.home().batch_state(batch)? != Some(expected) {
                            report(format!(
                                "the load of version {version} is not marked as committed"
                            ));
                        }
                    }
                    if spans == 0 && change.counts != Default::default() {
                        report(format!("the load of version {version} has lost its cells"));
                    }
                }
            }
            Ok(())
        };
        if let Err(error) = check_commits() {
            report(error.cause());
        }
        for database in self.databases.iter() {
            if let Err(error) = database.audit(&|batch| committed.contains(&batch), report) {
                report(error.cause());
            }
        }
    }
}
