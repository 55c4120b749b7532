use std::time::Duration;

use prometheus::IntCounter;

use super::*;
use crate::store::tests::rig::Rig;

const ROUTES: [Party; 2] = [Party::route("busy"), Party::route("quiet")];
const DAY: Duration = Duration::from_hours(24);

fn history(rig: &Rig, dir: &tempfile::TempDir, max_size: u64) -> (History, IntCounter) {
    let dropped = IntCounter::new("dropped", "Dropped.").unwrap();
    let history =
        History::new(JournalStore::new(&rig.settings, dir.path(), rig.store.clone(), dropped.clone()));
    history.configure(Settings { is_enabled: true, max_age: DAY, max_size }, &ROUTES);
    (history, dropped)
}

fn entry(number: usize, outcome: &'static str) -> Entry {
    let (delivery_id, guard_id) = (Some(format!("Event-{number}.")), Some(format!("{number:027x}")));
    Entry { delivery_id, guard_id, ..Entry::new(Step::Request, outcome, Class::Ok) }
}

async fn ids(history: &History, query: Query) -> Vec<String> {
    let found = history.find(&query).await.0;
    found.into_iter().filter_map(|found| found.entry.delivery_id).collect()
}

#[tokio::test]
async fn pages_of_any_query_are_what_a_plain_list_gives_on_every_engine() {
    for rig in [Rig::memory(usize::MAX), Rig::sqlite(), Rig::redis().await] {
        let dir = tempfile::tempdir().unwrap();
        let (history, _) = history(&rig, &dir, u64::MAX);
        let mut random = fastrand::Rng::with_seed(15);
        let mut all = Vec::new();
        for number in 0..12_000 {
            let party = ROUTES[usize::from(random.u8(..) < 3)];
            let entry = entry(number, if random.u8(..) < 2 { "queued" } else { "accepted" });
            history.record(party, entry.clone());
            all.push((party.name, entry));
        }
        for _ in 0..12 {
            let query = Query {
                party: random.choice([None, Some("busy".into()), Some("quiet".into())]).unwrap(),
                outcomes: random.choice([vec![], vec!["queued".into()], vec!["ok".into()]]).unwrap(),
                search: random.choice([None, Some("EVENT-11".into()), Some("7.".into())]).unwrap(),
                limit: random.usize(300..900),
                ..Query::default()
            };
            let expected = all.iter().rev().filter(|(party, entry)| {
                let id = entry.delivery_id.as_ref().unwrap().to_uppercase();
                query.party.as_ref().is_none_or(|wanted| wanted == party)
                    && query.outcomes.iter().all(|wanted| wanted == "ok" || *wanted == entry.outcome)
                    && query.search.as_ref().is_none_or(|text| id.contains(text))
            });
            let expected = Vec::from_iter(expected.map(|(_, entry)| entry.guard_id.clone()));
            let (mut paged, mut before) = (Vec::new(), None);
            while let page @ [.., last] = &*history.find(&Query { before, ..query.clone() }).await.0 {
                before = Some(last.entry.latest);
                paged.extend(page.iter().map(|found| found.entry.guard_id.clone()));
            }
            assert!(paged == expected, "{query:?}: {} of {}", paged.len(), expected.len());
        }
    }
}

#[tokio::test]
async fn at_max_size_the_busiest_route_loses_its_oldest_and_a_quiet_one_nothing() {
    for rig in [Rig::memory(usize::MAX), Rig::sqlite(), Rig::redis().await] {
        let dir = tempfile::tempdir().unwrap();
        let (history, _) = history(&rig, &dir, 200 << 10);
        history.record(ROUTES[1], entry(0, "accepted"));
        for number in 1..=20_000 {
            history.record(ROUTES[0], entry(number, "accepted"));
            if number % 500 == 0 {
                history.journal.flush().await;
            }
        }
        let kept = ids(&history, Query { limit: usize::MAX, ..Query::default() }).await;
        assert!((1500..3500).contains(&kept.len()), "{} are kept", kept.len());
        assert_eq!((&*kept[0], &**kept.last().unwrap()), ("Event-20000.", "Event-0."));
    }
}

#[tokio::test]
async fn entries_past_max_age_are_gone_from_the_journal_and_the_ring() {
    let (rig, dir) = (Rig::sqlite(), tempfile::tempdir().unwrap());
    let (history, _) = history(&rig, &dir, u64::MAX);
    history.record(ROUTES[0], entry(1, "accepted"));
    let sample = |_| Sample { entry: entry(2, "bad_signature"), request: None };
    history.ring.note(ROUTES[0], (Step::Request, "bad_signature", Class::Refused), sample);
    let all = || Query { limit: 10, ..Query::default() };
    assert_eq!(ids(&history, all()).await.len(), 2);
    tokio::time::sleep(Duration::from_millis(20)).await;
    history.configure(
        Settings { is_enabled: true, max_age: Duration::from_millis(10), max_size: u64::MAX },
        &ROUTES,
    );
    assert_eq!(ids(&history, all()).await, [""; 0]);
}

#[tokio::test]
async fn what_waits_to_be_written_is_bounded_and_the_oldest_is_dropped_and_counted() {
    let (rig, dir) = (Rig::memory(usize::MAX), tempfile::tempdir().unwrap());
    let (history, dropped) = history(&rig, &dir, u64::MAX);
    let detail = "x".repeat(500);
    (0..300).for_each(|number| history.record(ROUTES[1], entry(number, "queued")));
    (0..20_000).for_each(|number| history.record(ROUTES[0], entry(number, "accepted").with_detail(&detail)));
    let kept = ids(&history, Query { limit: usize::MAX, ..Query::default() }).await;
    assert!(dropped.get() > 0);
    assert_eq!((kept.len() as u64 + dropped.get(), &*kept[0]), (20_300, "Event-19999."));
    assert_eq!(kept.last().unwrap(), "Event-0.", "the quiet route has lost nothing");
}

#[tokio::test]
async fn replays_of_many_captured_requests_are_only_counted_past_a_burst() {
    let (rig, dir) = (Rig::memory(usize::MAX), tempfile::tempdir().unwrap());
    let (history, _) = history(&rig, &dir, u64::MAX);
    (0..5000).for_each(|number| history.record(ROUTES[0], entry(number, "replay")));
    let found = history.find(&Query { limit: usize::MAX, ..Query::default() }).await.0;
    assert!(found.len() < 1200);
    assert_eq!(found.iter().map(|found| found.entry.count).sum::<u64>(), 5000);
}

#[test]
fn large_forgeries_stay_within_their_routes_share_of_the_ring() {
    let history = History::in_memory();
    history.configure(Settings { is_enabled: true, max_age: DAY, max_size: 0 }, &ROUTES);
    for (number, size) in (0..60).map(|number| (number, if number == 59 { 3 << 20 } else { 1 << 20 })) {
        history.ring.note(ROUTES[0], (Step::Request, "bad_signature", Class::Refused), |room| {
            let capture = Capture {
                host: String::new(),
                target: String::new(),
                body: vec![0; size].into(),
                source: [127, 0, 0, 1].into(),
                chain: None,
                arrived: Time::now(),
                diagnosis: Default::default(),
                is_delivered: Default::default(),
            };
            let request =
                StrangerRequest::copy(&http::Method::POST, &Default::default(), Some(capture), room);
            Sample { entry: entry(number, "bad_signature"), request: request.map(Into::into) }
        });
    }
    let captured = Vec::from_iter(
        history.ring.captured().into_iter().filter_map(|(_, sample)| sample.entry.delivery_id),
    );
    assert_eq!(captured, ["Event-56.", "Event-57.", "Event-58."]);
}

#[test]
fn only_a_routes_latest_payloads_are_kept() {
    let history = History::in_memory();
    history.configure(Settings { is_enabled: true, max_age: DAY, max_size: 0 }, &ROUTES);
    let keep = |party, id: &str, size| history.payloads.keep(party, id, &vec![0; size].into(), DAY);
    keep(ROUTES[1], "quiet", 100);
    (0..50).for_each(|number| keep(ROUTES[0], &number.to_string(), 100 << 10));
    keep(ROUTES[0], "large", 200 << 10);
    let kept = [("quiet", "quiet"), ("busy", "0"), ("busy", "49"), ("busy", "large")];
    assert_eq!(kept.map(|(route, id)| history.payloads.get(route, id).is_some()), [true, false, true, false]);
}

#[test]
fn an_entry_is_stored_as_it_always_has_been() {
    let entry = Entry {
        id: EntryId(1),
        latest: EntryId(2),
        count: 3,
        status: Some(4),
        source: Some("s".into()),
        delivery_id: Some("d".into()),
        guard_id: Some("g".into()),
        event: Some("e".into()),
        path: Some("p".into()),
        detail: Some("t".into()),
        duration_ms: Some(5),
        tokens: Some(6),
        cost_usd: Some(0.0),
        ..Entry::new(Step::Operator, "o", Class::Failed)
    };
    let pinned =
        "010203 07 016f 03 0104 010173 010164 010167 010165 010170 010174 0105 0106 010000000000000000";
    assert_eq!(hex::encode(postcard::to_stdvec(&entry).unwrap()), pinned.replace(' ', ""));
}
