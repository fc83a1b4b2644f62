//! A table of PostgreSQL, and its changes from a logical slot.
//!
//! The slot is only peeked at, and is moved no further than the ledger's position, so a crash loses
//! nothing. That needs no connection of the replication protocol.

mod catalog;
mod pgoutput;

use std::pin::pin;
use std::time::Duration;

use cellcube_cube::model::SyncSpec;
use futures::TryStreamExt;
use tokio_postgres::types::{PgLsn, ToSql};

use self::catalog::Relation;
use self::pgoutput::{Decoder, Snapshot};
use super::needs_reset;
use super::replica::{COPIES_AGAIN, Changes, Mirror, Reading, Row, Shape, Upstream};
use crate::outside::database::Dialect;
use crate::outside::down;
use crate::outside::postgres::{Connection, Postgres};
use crate::tasks::{Fault, Ledger, Positions, positions};
use crate::waiting::wait;

type Result<T> = std::result::Result<T, Fault>;

/// The position that names the slot, and the publication unless the model names one.
pub(super) const SLOT: &str = "slot";
/// A reading ends with the transaction in which it passes this many messages.
const BATCH_MESSAGES: i32 = 50_000;
/// The log's text and the copy's must be alike, and no policy may hide a row from the copy.
const SETTINGS: &str = "SET TimeZone = UTC; SET DateStyle = ISO; SET extra_float_digits = 3; \
                        SET row_security = off; SET statement_timeout = 0";
const NO_PARAMETERS: [&str; 0] = [];
const OR_COPY: &str = "or give the feed a `schedule` for full copies";

pub(super) struct Table {
    connection: Connection,
    /// Quoted.
    name: String,
    publication: Option<String>,
    follows: bool,
    relation: Relation,
    /// How far it has read.
    position: Option<u64>,
}

fn failed(error: tokio_postgres::Error) -> Fault {
    let said = error
        .as_db_error()
        .map(|own| Fault::Passing(format!("PostgreSQL says: {}", own.message())));
    said.unwrap_or_else(|| down(error).into())
}

/// Drops a feed's slot, and the publication that it made.
pub(super) fn release(url: &str, slot: &str) -> Result<()> {
    wait(async {
        let client = &Connection::open(url).await?.client;
        client.execute(DROP_SLOT, &[&slot]).await.map_err(failed)?;
        client
            .batch_execute(&format!("DROP PUBLICATION IF EXISTS {}", Postgres::quoted(slot)))
            .await
            .map_err(failed)
    })
}

const DROP_SLOT: &str =
    "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1";

impl Table {
    pub fn connect(url: &str, spec: &SyncSpec) -> Result<Self> {
        let connection = wait(Connection::open(url))?;
        wait(connection.client.batch_execute(SETTINGS)).map_err(failed)?;
        let (name, publication, follows) =
            (Postgres::table(&spec.table), spec.publication.clone(), spec.schedule.is_none());
        Ok(Self {
            connection,
            name,
            publication,
            follows,
            relation: Relation::default(),
            position: None,
        })
    }

    fn one(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<tokio_postgres::Row> {
        wait(self.connection.client.query_one(sql, parameters)).map_err(failed)
    }

    fn run(&self, sql: &str) -> Result<()> {
        wait(self.connection.client.batch_execute(sql)).map_err(failed)
    }

    fn only(&self) -> String {
        format!("{}{}", if self.relation.is_partitioned { "" } else { "ONLY " }, self.name)
    }

    fn storage(&self, slot: &str) -> Result<Option<String>> {
        let publication = self.publication.as_deref().unwrap_or(slot);
        wait(catalog::storage(&self.connection.client, self.relation.oid, publication))
    }

    /// Gives its name, and the position from which it has every transaction.
    fn make_slot(&mut self, ledger: &mut Ledger<'_>) -> Result<(String, u64)> {
        let rights = "SELECT current_setting('wal_level'), rolreplication OR rolsuper FROM pg_roles WHERE rolname = current_user";
        let rights = self.one(rights, &[])?;
        // Once it is published, a table with no usable identity refuses every update.
        let lack = match (rights.get::<_, &str>(0), rights.get::<_, bool>(1)) {
            ("logical", true) => self.relation.unfollowable,
            ("logical", false) => {
                Some("the user may not read the log; run ALTER ROLE ... REPLICATION")
            }
            _ => Some("the log has no rows in it; set wal_level = logical"),
        };
        lack.map_or(Ok(()), |lack| Err(Fault::Passing(format!("{lack}, {OR_COPY}"))))?;

        // The name is in the ledger before the slot exists, so that no crash leaves one that none knows of.
        let new = || format!("cellcube_{}", uuid::Uuid::new_v4().simple());
        let slot = ledger.of_any_table(SLOT).map_or_else(new, str::to_owned);
        if ledger.get(SLOT).is_none() {
            ledger.advance(positions![SLOT => slot], Vec::new(), &format!("its slot is {slot}"))?;
        }
        wait(self.connection.client.execute(DROP_SLOT, &[&slot])).map_err(failed)?;
        if self.storage(&slot)?.is_none() {
            let create = |name: &str| {
                format!(
                    "CREATE PUBLICATION {} FOR TABLE {} WITH (publish_via_partition_root)",
                    Postgres::quoted(name),
                    self.only()
                )
            };
            if let Some(name) = &self.publication {
                let cause = format!(
                    "`{name}` is no publication of all the table's rows, columns and changes"
                );
                return Err(Fault::Passing(format!(
                    "{cause}; have its owner run {}",
                    create(name)
                )));
            }
            self.run(&format!("DROP PUBLICATION IF EXISTS {slot}; {}", create(&slot))).map_err(|fault| {
                fault.map(|cause| format!("{cause}; have the table's owner run {}, and name that in `publication`", create("cellcube")))
            })?;
        }
        // Making the slot would wait for them too, with no word.
        self.outwait_transactions(ledger)?;
        let made = self
            .one("SELECT lsn FROM pg_create_logical_replication_slot($1, 'pgoutput')", &[&slot])?;
        // A transaction may be in the log before that position, and not yet be visible.
        self.outwait_transactions(ledger)?;
        Ok((slot, made.get::<_, PgLsn>(0).into()))
    }

    fn outwait_transactions(&self, ledger: &Ledger<'_>) -> Result<()> {
        let newest: i64 = self.one("SELECT txid_current()", &[])?.get(0);
        loop {
            let oldest: i64 =
                self.one("SELECT txid_snapshot_xmin(txid_current_snapshot())", &[])?.get(0);
            let what = format!(
                "the end of PostgreSQL's transaction {}; see backend_xid in pg_stat_activity",
                oldest as u32
            );
            ledger.say_waiting((oldest < newest).then_some(what))?;
            if oldest >= newest {
                return Ok(());
            }
            ledger.check_wanted()?;
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Moves the slot up to what is committed, and gives the end of the log.
    fn confirm(&self, ledger: &Ledger<'_>, slot: &str, committed: u64) -> Result<u64> {
        let sql = "SELECT pg_current_wal_flush_lsn(), (SELECT confirmed_flush_lsn FROM pg_replication_slots \
                   WHERE slot_name = $1 AND database = current_database() AND wal_status <> 'lost')";
        let row = self.one(sql, &[&slot])?;
        let (end, confirmed) =
            (u64::from(row.get::<_, PgLsn>(0)), row.get::<_, Option<PgLsn>>(1).map(u64::from));
        let loss = match confirmed {
            None => "is gone, or PostgreSQL has dropped the log that it kept",
            Some(confirmed) if confirmed > committed => "has been read past what this store has",
            Some(_) if end < committed => "is of a database that has gone back in time",
            Some(confirmed) if confirmed == committed => return Ok(end),
            Some(_) => {
                return self
                    .one(
                        "SELECT 1 FROM pg_replication_slot_advance($1, $2)",
                        &[&slot, &PgLsn::from(committed)],
                    )
                    .map(|_| end);
            }
        };
        Err(needs_reset(
            ledger,
            &format!("its position is lost: the slot {slot} {loss}"),
            COPIES_AGAIN,
        ))
    }
}

impl Upstream for Table {
    fn shape(&mut self) -> Result<Shape> {
        let shape;
        (shape, self.relation) =
            wait(catalog::describe(&self.connection.client, &self.name, self.follows))?;
        Ok(shape)
    }

    fn freeze(&mut self, ledger: &mut Ledger<'_>, follows: bool) -> Result<(Shape, Positions)> {
        let slot = follows.then(|| self.make_slot(ledger)).transpose()?;
        // A TRUNCATE or an ALTER would change what even an earlier snapshot sees, so the lock comes first.
        let lock = if self.relation.can_be_locked {
            format!("LOCK {} IN ACCESS SHARE MODE", self.only())
        } else {
            String::new()
        };
        self.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {lock}"))?;
        let (shape, mut positions) = (self.shape()?, Positions::new());
        if let Some((slot, start)) = slot {
            let row =
                self.one("SELECT txid_current_snapshot()::text, pg_current_wal_insert_lsn()", &[])?;
            let snapshot =
                format!("{} {}", row.get::<_, &str>(0), u64::from(row.get::<_, PgLsn>(1)));
            let storage = self.storage(&slot)?.unwrap_or_default();
            positions = positions![SLOT => slot, "lsn" => start, "snapshot" => snapshot, "storage" => storage];
        }
        Ok((shape, positions))
    }

    fn copy(&mut self, mirror: &Mirror, take: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        // A cast to text is not always what the type's own output is, which the log has.
        let field = |(place, column): (usize, &super::replica::Native)| match mirror.wants(place) {
            true => format!(
                "CASE num_nulls({0}) WHEN 0 THEN format('%s', {0}) END",
                Postgres::quoted(&column.title)
            ),
            false => "NULL::text".to_owned(),
        };
        let fields = Vec::from_iter(mirror.shape.columns.iter().enumerate().map(field)).join(", ");
        let sql = format!(
            "SELECT {fields} FROM {}",
            if self.follows { self.only() } else { self.name.clone() }
        );
        wait(async {
            let mut rows =
                pin!(self.connection.client.query_raw(&sql, NO_PARAMETERS).await.map_err(failed)?);
            while let Some(row) = rows.try_next().await.map_err(failed)? {
                let text = |(place, own)| {
                    Ok(row.try_get::<_, Option<&str>>(place)?.map(|text| catalog::plain(own, text)))
                };
                take(
                    self.relation
                        .types
                        .iter()
                        .enumerate()
                        .map(text)
                        .collect::<std::result::Result<_, _>>()
                        .map_err(failed)?,
                )?;
            }
            Ok(())
        })
    }

    fn read(&mut self, ledger: &Ledger<'_>, changes: &mut Changes<'_>) -> Result<Reading> {
        let known = (
            ledger.get(SLOT),
            ledger.get("lsn").and_then(|own| own.parse().ok()),
            ledger.get("snapshot").and_then(Snapshot::parse),
        );
        let (Some(slot), Some(committed), Some(snapshot)) = known else {
            return Ok(Reading::Unclear("it has no position in this log".to_owned()));
        };
        let (end, position) =
            (self.confirm(ledger, slot, committed)?, self.position.unwrap_or(committed));
        if end <= position {
            return Ok(Reading::Nothing);
        }
        let is_same = || Ok::<_, Fault>(self.storage(slot)?.as_deref() == ledger.get("storage"));
        let rewritten = || {
            Ok(Reading::Unclear(
                "the table has been emptied or rewritten, or its publication changed".to_owned(),
            ))
        };
        if !is_same()? {
            return rewritten();
        }
        let sql = "SELECT data FROM pg_logical_slot_peek_binary_changes($1, $2, $3, 'proto_version', '1', 'publication_names', $4)";
        let publication = Postgres::quoted(self.publication.as_deref().unwrap_or(slot));
        let parameters: [&(dyn ToSql + Sync); 4] =
            [&slot, &PgLsn::from(end), &BATCH_MESSAGES, &publication];
        let mut decoder = Decoder::new(&self.relation, snapshot, position);
        let (mut count, mut is_cut) = (0, false);
        let unclear = wait(async {
            let mut rows =
                pin!(self.connection.client.query_raw(sql, parameters).await.map_err(failed)?);
            while !is_cut && let Some(row) = rows.try_next().await.map_err(failed)? {
                if let Some(why) = decoder.take(row.get(0), changes)? {
                    return Ok(Some(why));
                }
                (count, is_cut) = (count + 1, changes.is_full() && !decoder.is_inside);
            }
            Ok::<_, Fault>(None)
        })?;
        if let Some(why) = unclear {
            return Ok(Reading::Unclear(why.to_owned()));
        }
        if !is_same()? {
            return rewritten();
        }
        let position = if is_cut || count >= BATCH_MESSAGES {
            decoder.position
        } else {
            decoder.position.max(end)
        };
        self.position = Some(position);
        Ok(Reading::Read {
            positions: positions!["lsn" => position],
            bytes_behind: end.saturating_sub(position),
        })
    }
}
