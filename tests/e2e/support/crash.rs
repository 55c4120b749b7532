//! The crash test of queued and direct delivery, for one guard or several replicas.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::{Act, Guard, Hook, Mock, at_once, event, eventually, github, wait_for};

const SENDERS: usize = 8;
const ROUTES: usize = 4;
const SEED: u64 = 0x6865_726d_6573;

/// What the guards under test must be configured with.
pub const CONFIG: &str = "
    [hermes]
    timeout = '1s'
    [defaults]
    scheme = 'github'
    delivery = 'queued'
    [routes]
    r0 = {}
    r1 = {}
    r2 = {}
    r3 = {}
";

/// The crash test of the routes of [`CONFIG`].
pub fn run(hermes: &Mock, guards: &[Guard], crashes: usize, crash: impl FnMut(usize, &mut Rng)) {
    run_events(hermes, guards, 2000, &[200, 503], crashes, crash);
}

/// Event `n`, for one of the routes of [`CONFIG`].
pub fn hook(n: usize) -> Hook {
    github(&format!("r{}", n % SENDERS % ROUTES), event(n), &format!("event-{n}"))
}

/// Sends every event until it gets a 2xx, while Hermes misbehaves and `crash` is called `crashes`
/// times. Asserts that each event then runs once, in its sender's order, and that every answer
/// has one of `statuses`.
///
/// `CRASH_SEED` in the environment picks other moments and faults.
pub fn run_events(
    hermes: &Mock,
    guards: &[Guard],
    events: usize,
    statuses: &[u16],
    crashes: usize,
    mut crash: impl FnMut(usize, &mut Rng),
) {
    let seed = std::env::var("CRASH_SEED").map_or(SEED, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    misbehave(hermes, rng.fork());

    // Moments are points of progress, not of time, so that a machine of any speed meets them all.
    let answered = AtomicUsize::new(0);
    let progress = || answered.load(Relaxed) + hermes.run_count();
    let await_progress = |goal| {
        while progress() < goal {
            let before = progress();
            eventually("an event to be answered or run", || progress() > before);
        }
    };
    let moments: BTreeSet<_> = (0..crashes).map(|_| rng.usize(..2 * events)).collect();
    thread::scope(|scope| {
        scope.spawn(|| at_once(SENDERS, |sender| send_all(guards, sender, events, statuses, &answered)));
        for (nth, moment) in moments.into_iter().enumerate() {
            await_progress(moment);
            thread::sleep(Duration::from_micros(rng.u64(..5000)));
            crash(nth, &mut rng);
        }
    });
    await_progress(2 * events);
    eventually("the queues to be empty", || {
        let is_empty = |state| guards[0].deliveries(state).is_empty();
        is_empty("--state waiting") && is_empty("--state sending")
    });

    let runs = hermes.await_runs(events);
    for sender in 0..SENDERS {
        let ran = runs.iter().map(|&n| n as usize).filter(|n| n % SENDERS == sender);
        let sent: Vec<_> = (sender..events).step_by(SENDERS).collect();
        assert_eq!(ran.collect::<Vec<_>>(), sent, "seed {seed}");
    }
    assert!(hermes.requests().len() > events, "Hermes never misbehaved");
}

fn send_all(guards: &[Guard], sender: usize, events: usize, statuses: &[u16], answered: &AtomicUsize) {
    let mut guards = guards.iter().cycle().skip(sender);
    for n in (sender..events).step_by(SENDERS) {
        let hook = hook(n);
        wait_for("a 2xx", || {
            let answer = guards.next()?.try_send(&hook).ok()?;
            assert!(statuses.contains(&answer.status), "{answer:?}");
            answer.is_success().then_some(())
        });
        answered.fetch_add(1, Relaxed);
    }
}

/// There is no [`Act::FailDelivery`] here: were the guard killed before it read that 502, Hermes
/// would call the retry a duplicate, which nothing outside Hermes can prevent.
fn misbehave(hermes: &Mock, mut rng: Rng) {
    let mut tries = HashMap::<Vec<u8>, u32>::new();
    hermes.rule(move |request| {
        let tries = tries.entry(request.body.clone()).or_default();
        *tries += 1;
        let faults = [Act::Status(500), Act::Status(429), Act::Drop, Act::LoseAnswer];
        match (*tries, rng.u32(..1000)) {
            (1, 0..4) => Act::Stall,
            // A second fault often follows the first, but never so many that the event is parked.
            (1, 4..30) | (2, 0..300) => faults[rng.usize(..faults.len())],
            _ => Act::Accept,
        }
    });
}
