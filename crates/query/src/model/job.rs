//! `[jobs]`, and the order among them.

use std::collections::{BTreeMap, BTreeSet};

use cellcube_cube::model::JobSpec;
use cellcube_cube::{Snapshot, quoted, suggestion};

use super::entry::{Entry, Written};
use super::{Compiler, Result, Text, at, feed};
use crate::describe::parameters_of;
use crate::error::QueryError;
use crate::period::{PARAMETERS, Period};
use crate::question::{Bound, Options};
use crate::{sql, system, table_functions};

const RETRIES: u32 = 3;
const MOST_RETRIES: u32 = 20;
const RETRY_MS: u64 = 10_000;
/// Between the runs of a job that follows its inputs.
const GAP_MS: u64 = 1000;

impl Compiler<'_> {
    /// `tables` has the table of every job of the file, by the job's name.
    pub(super) fn job(
        &mut self,
        name: &Text,
        written: &Written,
        tables: &BTreeMap<String, String>,
    ) -> Result<JobSpec> {
        let mut entry = Entry::new(name, written);
        let (into, mut loading) =
            (self.filled_table(name, &mut entry)?, feed::of_table(&mut entry)?);
        let sql: String =
            entry.get("sql")?.ok_or_else(|| entry.blame("sql", "a job needs `sql`"))?;
        let schedule = feed::schedule(&mut entry)?;
        let replace = entry.parsed("replace", feed::condition)?;

        let (mut uses_period, mut uses_instants) = (false, false);
        let condition = replace.as_ref().map(|own| ("replace", format!("SELECT {own}")));
        for (key, sql) in [("sql", sql.clone())].into_iter().chain(condition) {
            let used = parameters_of(&Bound { sql, ..Bound::default() });
            for name in used.map_err(|error| entry.blame(key, error))? {
                if schedule.is_none() || PARAMETERS.iter().all(|(own, _)| *own != name) {
                    let problem = format!(
                        "${name} has no value; a job with `every` or a `schedule` may use $date, $start and $end"
                    );
                    return Err(entry.blame(key, problem));
                }
                uses_period = true;
                uses_instants |= name != "date";
            }
        }
        if uses_period && replace.is_none() {
            let problem = "say which rows a period's run takes the place of, as in \
                           replace = \"day = $date\"; \"true\" means all";
            return Err(entry.blame("replace", problem));
        }
        loading.replace = replace.or(Some("true".to_owned()));

        let named = entry.names("after")?.into_iter().map(|name| {
            let name = name.to_lowercase();
            let of_feed = self.model.feeds.get(&name).map(|feed| &feed.into);
            tables.get(&name).or(of_feed).cloned().unwrap_or(name)
        });
        let named = BTreeSet::from_iter(named);
        let mut inputs = self.tables_of(&sql).map_err(|error| entry.blame("sql", error))?;
        inputs.retain(|table| *table != into && !self.model.sources.contains_key(table));
        let is_known = |table: &&String| {
            self.store.tables.contains_key(*table)
                || self.model.tables.contains_key(*table)
                || self.model.fills(table)
                || tables.values().any(|own| own == *table)
        };
        if let Some(odd) = named.iter().find(|table| !is_known(table) || **table == into) {
            let known =
                tables.keys().chain(self.model.feeds.keys()).chain(self.store.tables.keys());
            let hint = suggestion(odd, known.map(String::as_str).filter(|own| *own != into));
            let problem = format!("{} is no other job, feed or table; {hint}", quoted(odd));
            return Err(entry.blame("after", problem));
        }
        let after = Vec::from_iter(if named.is_empty() { &inputs } else { &named }.iter().cloned());
        if schedule.is_none() && after.is_empty() {
            let problem = "the job reads no table whose changes could start it; give it `every` or a `schedule`";
            return Err(entry.blame("sql", problem));
        }
        if self.store.tables.contains_key(&into) && !self.store.model.fills(&into) {
            self.warnings
                .push(format!("a job will replace rows of `{into}`, which it did not make"));
        }

        let since = entry.parsed("since", |typed| {
            let schedule = schedule.as_ref().ok_or("`since` goes with `every` or `schedule`")?;
            let start = typed.parse().ok().and_then(|date| schedule.start_of(date));
            start.ok_or_else(|| format!("{} is no date such as 2026-03-02", quoted(typed)))
        })?;
        let retries = entry.get("retries")?.unwrap_or(RETRIES);
        if retries > MOST_RETRIES {
            return Err(entry.blame("retries", format!("this must be from 0 to {MOST_RETRIES}")));
        }
        let spec = JobSpec {
            inputs: inputs.into_iter().chain(named).collect::<BTreeSet<_>>().into_iter().collect(),
            delay_ms: entry.millis("delay")?.unwrap_or(if schedule.is_some() { 0 } else { GAP_MS }),
            retry_ms: entry.millis("retry_after")?.unwrap_or(RETRY_MS),
            into,
            sql,
            uses_period,
            uses_instants,
            loading,
            after,
            schedule,
            since,
            retries,
        };
        entry.finish("a job").map(|()| spec)
    }

    /// `store` has the model with all of its jobs.
    pub(super) fn check_job(
        &mut self,
        name: &Text,
        written: &Written,
        store: &Snapshot,
    ) -> Result<()> {
        let (jobs, own) = (&store.model.jobs, name.get_ref().to_lowercase());
        self.check_sharing(name, &jobs[&own].into, &jobs[&own].loading)?;
        let (mut seen, mut paths) = (BTreeSet::new(), vec![vec![&*own]]);
        while let Some(path) = paths.pop() {
            let inputs = &jobs[path[path.len() - 1]].inputs;
            for (earlier, _) in jobs.iter().filter(|(_, job)| inputs.contains(&job.into)) {
                let path = [&path[..], &[earlier]].concat();
                if *earlier == own {
                    let ring = path.join(", which waits for ");
                    return Err(at(name, format!("these jobs form a ring: {ring}; break it")));
                }
                paths.extend(seen.insert(earlier).then_some(path));
            }
        }
        let (entry, sql) = (Entry::new(name, written), &jobs[&own].sql);
        let tables = self.tables_of(sql).map_err(|error| entry.blame("sql", error))?;
        if !self.is_pending("job", &own, &tables) {
            let bound = Period::default().bind(sql);
            let known = bound.parameters.iter().map(|own| (own.name.clone(), own.of)).collect();
            let (bound, options) = (Bound { parameters: Vec::new(), ..bound }, Options::default());
            let options = Options { no_rollups: true, ..options };
            self.engine
                .describe(bound, known, store, &options)
                .map_err(|error| entry.blame("sql", error))?;
        }
        Ok(())
    }

    /// The tables and sources that a query names.
    pub(super) fn tables_of(&self, sql: &str) -> std::result::Result<BTreeSet<String>, QueryError> {
        let (statement, state) = (sql::parse_query(sql)?, &self.engine.state);
        let named = state.resolve_table_references(&statement)?;
        let own = named.iter().filter(|table| {
            !matches!(table.schema(), Some("information_schema" | system::SCHEMA))
                && !state.table_functions().contains_key(table.table())
                && !table_functions::READING_ROWS.contains(&table.table())
        });
        let arguments = sql::first_arguments(&statement, &table_functions::READING_ROWS);
        Ok(own.map(|table| table.table().to_owned()).chain(arguments).collect())
    }

    /// Whether something cannot be checked yet, since a feed or a job is still to make one of its tables.
    pub(super) fn is_pending<'a>(
        &mut self,
        kind: &str,
        name: &str,
        tables: impl IntoIterator<Item = &'a String>,
    ) -> bool {
        let model = &self.model;
        let is_absent = |table: &&String| {
            !self.store.tables.contains_key(*table)
                && !model.tables.contains_key(*table)
                && !model.sources.contains_key(*table)
        };
        let absent = Vec::from_iter(tables.into_iter().filter(is_absent));
        let is_pending = !absent.is_empty() && absent.iter().all(|table| model.fills(table));
        self.warnings.extend(is_pending.then(|| {
            format!("the {kind} `{name}` is not checked, since `{}` is still to be made", absent[0])
        }));
        is_pending
    }
}
