use std::process::ExitCode;
use std::thread;
use std::time::Duration;

/// A request is many small allocations, on which the system's allocator spends a fifth of its time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PURGE_EVERY: Duration = Duration::from_secs(5);

fn main() -> ExitCode {
    // mimalloc returns freed memory to the system only while it allocates, so an idle guard would
    // stay at the size of its last flood.
    let _ = thread::Builder::new().name("purge".into()).spawn(|| {
        loop {
            thread::sleep(PURGE_EVERY);
            mimalloc::collect(true);
        }
    });
    hermes_guard::cli::main()
}
