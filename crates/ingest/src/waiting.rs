//! Lets a thread that blocks wait for the network.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// It outlives any database, so a feed that is ending never finds it gone.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("connections").enable_all();
    builder.build().expect("a process can start a thread")
});

/// The future runs on this thread, and may itself block.
pub(crate) fn wait<T>(future: impl Future<Output = T>) -> T {
    let _inside = RUNTIME.enter();
    futures::executor::block_on(tokio::task::unconstrained(future))
}
