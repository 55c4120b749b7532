//! For commands, which have no runtime of their own.

use std::io;

/// Runs `task` to its end on this thread.
pub(crate) fn block_on<T>(task: impl Future<Output = T>) -> io::Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(task))
}
