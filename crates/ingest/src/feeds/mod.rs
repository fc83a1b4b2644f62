//! Keeps tables filled from folders, streams and databases.

mod folder;
mod messages;
mod mysql;
mod nats;
mod postgres;
mod replica;

use std::sync::Arc;

use cellcube_cube::model::{FeedKind, FeedSpec};
use cellcube_query::Engine;
use cellcube_query::outside::Secrets;

use self::replica::Replica;
use crate::Result;
use crate::tasks::{Fault, Ledger, Positions, Task, Turn, Worker, positions};

/// Keeps what stood for `${NAME}` out of what a feed says.
struct Discreet<'a>(Box<dyn Worker + 'a>, Secrets);

pub(crate) fn worker<'a>(
    engine: &'a Engine,
    task: &Task,
    spec: &Arc<FeedSpec>,
) -> Result<Box<dyn Worker + 'a>, Fault> {
    let mut secrets = Secrets::default();
    let url = secrets.url(&spec.url).map_err(Fault::Passing)?;
    let worker = || -> Result<Box<dyn Worker + 'a>, Fault> {
        Ok(match &spec.kind {
            FeedKind::Folder(own) => Box::new(folder::Folder::new(engine, task, spec, own, url)?),
            FeedKind::Nats(own) => Box::new(nats::Subject::connect(engine, spec, own, &url)?),
            FeedKind::Postgres(own) => {
                let own = own.clone();
                Box::new(Replica::new(engine, spec, own.schedule.clone(), move || {
                    postgres::Table::connect(&url, &own)
                }))
            }
            FeedKind::Mysql(own) => {
                let own = own.clone();
                Box::new(Replica::new(engine, spec, own.schedule.clone(), move || {
                    mysql::Table::connect(&url, &own)
                }))
            }
        })
    };
    let worker = worker().map_err(|fault| fault.map(|cause| secrets.hide(cause)))?;
    Ok(Box::new(Discreet(worker, secrets)))
}

impl Worker for Discreet<'_> {
    fn turn(&mut self, ledger: &mut Ledger<'_>, is_forced: bool) -> Result<Turn, Fault> {
        let turn = self
            .0
            .turn(ledger, is_forced)
            .map_err(|fault| fault.map(|cause| self.1.hide(cause)))?;
        Ok(Turn { remark: turn.remark.as_ref().map(|remark| self.1.hide(remark)), ..turn })
    }
}

/// A folder's files are loaded again, a stream goes on past what it has lost, and a table is copied
/// anew. Gives a warning.
pub(crate) fn reset(spec: &FeedSpec, ledger: &mut Ledger<'_>) -> Result<Option<String>> {
    let mut warning = None;
    if let Some(slot) = ledger.of_any_table(postgres::SLOT) {
        let mut secrets = Secrets::default();
        let url = secrets.url(&spec.url).map_err(Fault::Passing);
        warning = url.and_then(|url| postgres::release(&url, slot)).err().map(|fault| {
            format!(
                "its slot could not be dropped ({}); run SELECT pg_drop_replication_slot('{slot}') in \
                 PostgreSQL, which keeps its log until then",
                secrets.hide(fault.cause())
            )
        });
    }
    let positions = match spec.kind {
        FeedKind::Folder(_) => folder::again(ledger),
        FeedKind::Nats(_) => positions![nats::ACCEPTS_LOSS => "yes"],
        _ => Positions::from_iter(
            ledger.progress.positions.keys().map(|name| (name.clone(), String::new())),
        ),
    };
    ledger.advance(positions, Vec::new(), "reset").map(|()| warning)
}

/// How a fault ends that only a reset mends.
fn needs_reset(ledger: &Ledger<'_>, cause: &str, effect: &str) -> Fault {
    Fault::Lasting(format!("{cause}; `cellcube feeds reset {}` {effect}", ledger.task.name))
}
