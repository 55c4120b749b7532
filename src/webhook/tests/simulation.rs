//! One event, one run; and no 2xx for an event that is lost: whatever senders, strangers, the
//! operator, the network, the store, the clock and Hermes do, in whatever order.
//!
//! `SIMULATION_SEED` and `PROPTEST_CASES` in the environment try other histories, and more.

use std::sync::{Arc, LazyLock};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestError, TestRunner};

use super::hermes::Mood;
use super::world::{Action, EVENTS, Mishap, TWIN, UNWANTED, World};
use crate::config::Config;
use crate::hermes::webhook::Verdict;

/// Every way in which a sender may name and sign its events, and whether it gives them IDs.
const SENDERS: [(&str, bool); 9] = [
    ("hermes-v2", true),
    ("hermes-v1", false),
    ("github", true),
    ("gitlab", true),
    ("gitlab-token", true),
    ("stripe", true),
    ("linear", true),
    ("meta", false),
    ("zoom", false),
];

const DAY: i64 = 86_400;

static CONFIGS: LazyLock<Vec<(Arc<Config>, bool)>> = LazyLock::new(|| {
    let config = |(scheme, has_ids), delivery| {
        let limits = format!(
            "rate = '12/min'\nburst = 4\nqueue = {{ max_events = 2, max_age = '4d' }}\nexclude.n = {UNWANTED}"
        );
        (
            Config::with_route(&format!("scheme = '{scheme}'\ndelivery = '{delivery}'\n{limits}")).into(),
            has_ids,
        )
    };
    SENDERS.into_iter().flat_map(|sender| [config(sender, "direct"), config(sender, "queued")]).collect()
});

#[test]
fn an_event_runs_at_most_once_and_a_2xx_is_never_for_one_that_is_lost() {
    if let Err(failure) = simulate(false) {
        panic!("{failure}");
    }
}

#[test]
fn the_simulation_catches_a_502_that_is_forgotten_while_the_store_is_away() {
    let Err(TestError::Fail(reason, _)) = simulate(true) else { panic!("it caught nothing") };
    assert!(reason.message().contains("is lost"), "{reason}");
}

type History = (usize, bool, Vec<Action>);

/// With `drops_502s`, the guard forgets a 502 that the store does not take at once.
fn simulate(drops_502s: bool) -> Result<(), TestError<History>> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut runner = TestRunner::new(ProptestConfig {
        cases: number("PROPTEST_CASES", 2000),
        rng_seed: RngSeed::Fixed(number("SIMULATION_SEED", 1).into()),
        max_shrink_iters: if drops_502s { 0 } else { 10_000 },
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let history = (0..CONFIGS.len(), any::<bool>(), prop::collection::vec(action(), 1..50));
    runner.run(&history, |(config, is_deliver_only, actions)| {
        let (config, has_ids) = CONFIGS[config].clone();
        let mut world = World::new(config, has_ids, is_deliver_only);
        world.drops_502s = drops_502s;
        actions.into_iter().for_each(|action| world.act(action));
        world.recover();
        Ok(())
    })
}

fn action() -> impl Strategy<Value = Action> {
    use Verdict::*;
    let turned_away = &[Unreachable, Limited, Ignored, Crashed, Rejected, TooLarge, Unparsable, Foreign];
    let mood = prop_oneof![
        Just(Mood::Well),
        select(turned_away).prop_map(Mood::TurnsAway),
        select(&[Undelivered, Undelivered, Crashed]).prop_map(Mood::Fails),
    ];
    let mishaps = &[
        Mishap::SlowRequest,
        Mishap::SlowAnswer,
        Mishap::SlowAnswer,
        Mishap::LostAnswer(Unknown),
        Mishap::LostAnswer(ProxyUnavailable),
        Mishap::StoreGoes,
        Mishap::KilledBeforeSending,
        Mishap::KilledAfterSending,
    ];
    let fate = (mood, prop_oneof![2 => Just(Mishap::None), 3 => select(mishaps)]).boxed();
    let replay = (any::<Index>(), prop::option::of(0..=EVENTS), prop::bool::weighted(0.2), fate.clone());
    prop_oneof![
        12 => (select(&[0, 0, 0, 1, UNWANTED, TWIN, TWIN]), fate.clone()).prop_map(|(n, fate)| Action::Send(n, fate)),
        5 => replay.prop_map(|(request, id, relabel, fate)| Action::Replay { request, id, relabel, fate }),
        10 => fate.prop_map(Action::Work),
        5 => any::<Index>().prop_map(Action::Arrive),
        10 => select(&[1, 11, 11, 61, 300, 3600]).prop_map(Action::Wait),
        2 => Just(Action::RestartHermes),
        1 => Just(Action::RestartGuard),
        1 => Just(Action::StoreGoes),
        6 => Just(Action::StoreReturns),
        2 => select(&[0, 0, 0, -3600, -40 * DAY, 3600, 40 * DAY]).prop_map(Action::SetClock),
        2 => any::<Index>().prop_map(Action::Retry),
        1 => any::<Index>().prop_map(Action::Forget),
        1 => prop::bool::weighted(0.3).prop_map(Action::Pause),
    ]
}
