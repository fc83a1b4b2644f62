//! Ctrl-C, while the prompt runs a query.

use std::io;
use std::sync::{Arc, Mutex};

use cellcube_cube::scan::Stop;
use futures::stream::{AbortHandle, AbortRegistration};
use tokio::signal::unix::{SignalKind, signal};

/// Holds what stops the latest query.
#[derive(Clone, Default)]
pub struct Interrupts(Arc<Mutex<Option<(Stop, AbortHandle)>>>);

impl Interrupts {
    /// It has a thread of its own, since a query may keep all others busy.
    pub fn listen(&self) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let (mut signals, own) =
            (runtime.block_on(async { signal(SignalKind::interrupt()) })?, self.clone());
        std::thread::spawn(move || {
            while runtime.block_on(signals.recv()).is_some() {
                if let Some((stop, rows)) = own.0.lock().expect("no holder panics").take() {
                    stop.raise();
                    rows.abort();
                }
            }
        });
        Ok(())
    }

    /// For the next query: what its scans and joins heed, and what ends its rows.
    pub fn arm(&self) -> (Stop, AbortRegistration) {
        let (stop, (handle, registration)) = (Stop::default(), AbortHandle::new_pair());
        *self.0.lock().expect("no holder panics") = Some((stop.clone(), handle));
        (stop, registration)
    }
}
