//! What a feed or a job keeps outside the log: who runs it, and notes that may be lost. Its position
//! is in its commits.

use std::ops::ControlFlow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backend::{Durability, Held, Hold, Result, Versions};
use crate::cell::{Cell, RowKey};
use crate::put::MAX_REF_KEY;
use crate::records::{NOTE, encode, get};
use crate::store::Store;

impl Store {
    /// `None` while another thread or process holds it.
    pub fn hold_task(&self, name: &str) -> Result<Option<Hold>> {
        self.home().hold(Held::Task(name))
    }

    pub fn is_task_held(&self, name: &str) -> Result<bool> {
        self.home().is_held(Held::Task(name))
    }

    /// The cells that commits have put in home under this key, outside their batches, oldest first.
    pub fn catalog_cells(&self, row_key: RowKey, column: &str) -> Result<Vec<Cell>> {
        let wanted = Versions { row_key, column, ref_keys: 0..=MAX_REF_KEY, descending: false };
        let mut ids = Vec::new();
        self.home().versions(&wanted, &mut |key| {
            ids.push(key.added_id);
            ControlFlow::Continue(())
        })?;
        ids.into_iter().map(|id| self.home().catalog_cell(row_key, id)).collect()
    }

    pub fn note<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        Ok(get(&*self.home().records()?, &key(name))?.unwrap_or_default())
    }

    /// Changes a note while no one else can. Unless `is_durable`, a power cut may take that back.
    pub fn change_note<T: Serialize + DeserializeOwned + Default>(
        &self,
        name: &str,
        is_durable: bool,
        change: impl FnOnce(&mut T),
    ) -> Result<T> {
        let durability = if is_durable { Durability::Durable } else { Durability::Staged };
        let mut transaction = self.home().begin(durability)?;
        let mut note = get(transaction.records(), &key(name))?.unwrap_or_default();
        change(&mut note);
        transaction.set(&key(name), Some(&encode(&note)))?;
        transaction.commit().map(|()| note)
    }
}

fn key(name: &str) -> Vec<u8> {
    [&[NOTE], name.as_bytes()].concat()
}
