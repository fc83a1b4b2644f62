//! Looks for damage, and changes nothing.

use std::collections::HashSet;
use std::ops::ControlFlow;

use crate::backend::Result;
use crate::cell::AddedId;
use crate::store::Store;

impl Store {
    /// Reports each fault of the files, the cells, their keys and the commits.
    pub fn verify(&self, report: &mut dyn FnMut(String)) {
        let mut committed = HashSet::new();
        let mut check_commits = || -> Result<()> {
            self.each_commit_anywhere(&[], (AddedId(0), self.version()?.commit_number()), |entry| {
                let version = &entry.commit.version;
                for change in &entry.commit.tables {
                    let mut spans = 0;
                    for &batch in &change.batches {
                        committed.insert(batch);
                        for span in self.spans(batch)? {
                            spans += 1;
                            // With no shards, no body is read, and a cluster still counts the cells.
                            let counted =
                                self.visit(&span, Some(0..0), |_| ControlFlow::Continue(()));
                            counted.unwrap_or_else(|error| {
                                report(format!("version {version}: {}", error.cause()))
                            });
                        }
                        let expected = entry.commit.batch_state(version.commit_number());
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
                Ok(())
            })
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
