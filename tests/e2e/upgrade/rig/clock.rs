//! The fixtures' own time. Their records expire, so the guard and Redis run under libfaketime.

use std::time::Duration;

use crate::support::*;

/// When the fixtures were written: 2026-01-01T00:00:00Z.
const WRITTEN: i64 = 1_767_225_600;

/// A running clock, the same for every process that is put on it.
pub struct Clock {
    offset: String,
}

impl Clock {
    /// Starts at `age` after the fixtures were written.
    pub fn after(age: Duration) -> Self {
        let start = WRITTEN + i64::try_from(age.as_secs()).unwrap();
        Self { offset: format!("{:+}", start - now()) }
    }

    pub fn environment(&self) -> [(&'static str, String); 4] {
        [
            // With libc's malloc ahead of Redis's jemalloc, which deadlocks with libfaketime at start.
            ("LD_PRELOAD", format!("{} libc.so.6", libfaketime())),
            ("FAKETIME", self.offset.clone()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            // Where libfaketime knows this, a process that is killed leaves no files in /dev/shm.
            ("FAKETIME_DISABLE_SHM", "1".into()),
        ]
    }
}
