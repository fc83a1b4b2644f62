//! A model that came in a request.
//!
//! Sources, feeds and webhooks name the server's files, its environment and other machines, and no
//! request may do that. So such a model can keep or remove them, but only as they were applied.

use toml::{Table, Value};

use super::{Compiler, File, Result, Text, at, named};

impl Compiler<'_> {
    pub(super) fn keep_what_reaches_out(&mut self, file: &File) -> Result<()> {
        let stored = &self.store.model;
        let [old, new] =
            [&stored.text, &self.model.text].map(|text| text.parse::<Table>().unwrap_or_default());
        let refusal = |name: &Text| {
            let problem = "a request cannot add or change a source, a feed or a webhook; \
                           use `cellcube apply`, on the server's machine";
            at(name, problem)
        };
        let unchanged = |section: &str, name: &Text| {
            let entry =
                |text: &Table| -> Option<Value> { text.get(section)?.get(name.get_ref()).cloned() };
            let is_same = entry(&old).is_some_and(|old| Some(old) == entry(&new));
            is_same.then(|| name.get_ref().trim().to_lowercase()).ok_or_else(|| refusal(name))
        };
        for (name, _) in file.triggers.iter().filter(|(_, entry)| entry.webhook.is_some()) {
            unchanged("triggers", name)?;
        }
        self.model.sources = named(&file.sources, |name, _| {
            stored.sources.get(&unchanged("sources", name)?).cloned().ok_or_else(|| refusal(name))
        })?;
        self.model.feeds = named(&file.feeds, |name, _| {
            stored.feeds.get(&unchanged("feeds", name)?).cloned().ok_or_else(|| refusal(name))
        })?;
        Ok(())
    }
}
