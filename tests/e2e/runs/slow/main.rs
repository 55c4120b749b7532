//! The tests of runs that restart Hermes, or need one of their own. `scripts/test-runs` runs them.

#![allow(clippy::disallowed_methods, reason = "these tests keep their own time, apart from the guard's")]

#[allow(dead_code, reason = "the `e2e` target uses the rest")]
#[path = "../rig.rs"]
mod rig;
#[allow(dead_code, unused_imports, reason = "the `e2e` target uses the rest")]
#[path = "../../support/mod.rs"]
mod support;

mod endings;
mod stepping_aside;
mod stories;

use support::*;

/// One guard on SQLite, or two replicas on Redis.
struct Guards {
    all: Vec<Guard>,
    _redis: Option<Redis>,
}

impl Guards {
    fn on_sqlite(hermes: &RealHermes, config: &str) -> Self {
        Self { all: vec![Guard::start(hermes, &with_home(hermes, config))], _redis: None }
    }

    fn on_redis(hermes: &RealHermes, config: &str) -> Self {
        let redis = Redis::start();
        let replica = |_| Guard::start(hermes, &format!("{}\n{}", with_home(hermes, config), redis.store()));
        Self { all: (0..2).map(replica).collect(), _redis: Some(redis) }
    }

    /// They take turns.
    fn nth(&self, n: usize) -> &Guard {
        &self.all[n % self.all.len()]
    }
}

/// So that a guard that restarts can see that Hermes has long been up.
fn with_home(hermes: &RealHermes, config: &str) -> String {
    format!("hermes.home = '{}'\n{config}", hermes.home().display())
}

type Start = fn(&RealHermes, &str) -> Guards;

/// Makes each `fn(Start)` a test on SQLite and a test on Redis.
macro_rules! on_both_stores {
    ($($name:ident),*) => {$(
        mod $name {
            #[test]
            fn sqlite() {
                super::$name(crate::Guards::on_sqlite);
            }

            #[test]
            fn redis() {
                super::$name(crate::Guards::on_redis);
            }
        }
    )*};
}
use on_both_stores;
