//! `demo --live`: small loads, for as long as the server runs.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;

use super::bank::Bank;
use super::{options, shop};
use crate::{Database, Error};

const PAUSE: Duration = Duration::from_secs(1);
const NEW_ORDERS: u32 = 2;

pub enum Flow {
    Corrections(Bank),
    Orders,
}

impl Flow {
    /// A load that fails ends the flow, but not `serve`.
    pub fn beside(
        self,
        database: &Database,
        serve: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (folder, (serving, ended)) = (tempfile::tempdir()?, mpsc::channel::<()>());
        let (file, mut random) = (folder.path().join("live.parquet"), rand::make_rng());
        thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                    if let Err(error) = self.step(database, &file, &mut random) {
                        return note!("error: the demo's changes have stopped: {error}");
                    }
                }
            });
            let _until_served = serving;
            serve()
        })
    }

    fn step(
        &self,
        database: &Database,
        file: &Path,
        random: &mut Xoshiro256PlusPlus,
    ) -> Result<(), Error> {
        let (mut options, out) = (options("trade_id"), File::create(file)?);
        let table = match self {
            Self::Corrections(bank) => {
                options.message = Some("quantity corrected".to_owned());
                bank.write_correction(random, out).map(|()| "trades")
            }
            Self::Orders => shop::write_new_orders(NEW_ORDERS, random, out).map(|()| "orders"),
        };
        options.key.clear();
        database.load(table?, &[file], &options).map(drop)
    }
}
