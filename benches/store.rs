//! What a new event costs the store, admitted and then settled: `cargo bench --bench store`.
//!
//! SQLite commits in groups, so events are timed both alone and among others.

use std::net::Ipv4Addr;
use std::sync::Arc;

use criterion::{BatchSize, BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use hermes_guard::{
    Admission, Config, Draft, Durability, Event, Payload, Reply, Route, Settings, Store, Time, Tracking, Txn,
    Verdict, admit, describe, settle,
};
use prometheus::IntCounter;
use tokio::task::JoinSet;

/// The rate is never reached, but its budget is kept as on any route.
const CONFIG: &str = "
    [routes.bench]
    scheme = 'hermes-v2'
    secret = { value = 'a secret for benchmarks' }
    rate = '1000000/s'
";

fn store(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let mut group = criterion.benchmark_group("admit+settle");
    for (engine, settings) in
        [("memory", Settings::Memory { max_size: usize::MAX }), ("sqlite", Settings::Sqlite)]
    {
        for at_once in [1, 64] {
            // Under target/, since the system's temporary folder may be in memory.
            let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
            std::fs::write(dir.path().join("guard.toml"), CONFIG).unwrap();
            let route = Config::load(&dir.path().join("guard.toml")).unwrap().routes["bench"].clone();
            let store =
                Store::open(&settings, dir.path(), IntCounter::new("errors", "errors").unwrap()).unwrap();

            let mut events = (0..).map(|number| event(&route, number));
            let pass_all = |events: Vec<Event>| {
                let passes = events.into_iter().map(|event| pass(store.clone(), route.clone(), event.into()));
                runtime.block_on(async { JoinSet::from_iter(passes).join_all().await })
            };
            group.throughput(Throughput::Elements(at_once as u64));
            group.bench_function(BenchmarkId::new(engine, at_once), |bencher| {
                let batch = || events.by_ref().take(at_once).collect();
                bencher.iter_batched(batch, pass_all, BatchSize::NumIterations(32));
            });
        }
    }
    group.finish();
}

fn event(route: &Route, number: u64) -> Event {
    let (verifier, now) = (&route.verifier, Time::now());
    let mut draft = Draft::new("", format!("{{\"number\":{number}}}"));
    draft.put(&route.id[0], &number.to_string()).unwrap();
    let draft = verifier.scheme.sign(&verifier.credentials[0], draft, now).unwrap();
    let verified = verifier.check(&draft.request(), &draft.body, now).unwrap();
    let payload = Payload::read(draft.body, &draft.headers, false).unwrap();
    describe(route, &draft.headers, Ipv4Addr::LOCALHOST.into(), &verified, payload)
}

async fn pass(store: Store, route: Arc<Route>, event: Arc<Event>) {
    let admit = {
        let (route, event) = (route.clone(), event.clone());
        move |txn: &mut Txn| admit(txn, &route, &event, Tracking::Absent)
    };
    let admitted = store.transact("bench", Durability::ProcessCrash, admit).await.unwrap();
    let Some(Admission::Forward { attempt, .. }) = admitted.admission else {
        panic!("every event is new, and so is forwarded");
    };
    let reply = Reply::without_answer(Verdict::Accepted, "");
    let record = move |txn: &mut Txn| settle(txn, &route, &attempt, &reply);
    store.transact("bench", Durability::ProcessCrash, record).await.unwrap();
}

criterion_group!(benches, store);
criterion_main!(benches);
