//! Gives freed memory back to the system.
//!
//! mimalloc does that only as a thread allocates, and only for that thread's pages. Left to itself,
//! an idle guard would stay at the size of its last flood.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::sleep;

const EVERY: Duration = Duration::from_secs(5);
/// A freed block of this size goes back at once, so that a large body's copies do not add up.
const LARGE_BLOCK_KIB: std::ffi::c_long = 4 << 10;

pub(super) async fn run() {
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, LARGE_BLOCK_KIB);
    let workers = Handle::current().metrics().num_workers();
    loop {
        sleep(EVERY).await;
        for _ in 0..workers {
            tokio::spawn(async move {
                mimalloc::collect(true);
                // Each worker must collect for itself, and a task cannot choose its worker. Blocking this
                // one briefly leaves the next task to another.
                if workers > 1 {
                    std::thread::sleep(Duration::from_millis(1));
                }
            });
        }
    }
}
