//! The rules for runs, on a clock of their own, with the test in the plugin's place.

mod format;
mod limits;
mod retries;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::board::{Board, Place};
use super::end::Room;
use super::follow::{self, News};
use super::timer::{Task, Timer};
use crate::config::Config;
use crate::delivery::attempt::Attempt;
use crate::delivery::id::DeliveryId;
use crate::delivery::queue::{self, Queue, Step};
use crate::delivery::record::Delivery;
use crate::delivery::settle::settle;
use crate::hermes::health::Readiness;
use crate::hermes::plugin::{Fault, Instance, Mark, Report, RunState, Tracking};
use crate::hermes::webhook::{OutboundRequest, Reply, Verdict};
use crate::store::tests::rig::Rig;
use crate::store::{Durability, Result, Txn};
use crate::time::Time;

const PLUGIN: Instance = Instance(1);

/// A guard with the queued routes `a` and `b`.
struct Guard {
    rig: Rig,
    config: Arc<Config>,
    now: Time,
}

impl Guard {
    fn new(rig: Rig, keys: &str) -> Self {
        let routes = "defaults = { scheme = 'hermes-v2', delivery = 'queued', rate = 'off' }
                      routes.a.secret.value = 'the secret of the first route'
                      routes.b.secret.value = 'the secret of the second route'";
        Self {
            rig,
            config: Config::from_text(&format!("{routes}\n{keys}")).unwrap().into(),
            now: Time::now(),
        }
    }

    async fn transact<T: Send + 'static>(
        &self,
        route: &str,
        work: impl Fn(&mut Txn, &Config) -> Result<T> + Send + Sync + 'static,
    ) -> T {
        let (now, config) = (self.now, self.config.clone());
        let work = move |txn: &mut Txn| {
            (txn.now, txn.latest, txn.wall) = (now, now, now);
            work(txn, &config)
        };
        self.rig.store.transact(route, Durability::ProcessCrash, work).await.unwrap()
    }

    async fn push(&self, route: &str) -> DeliveryId {
        self.transact(route, |txn, _| {
            let mut delivery = Delivery::new(txn.now);
            let request = OutboundRequest { headers: Vec::new(), body: "{}".into() };
            queue::enqueue(txn, &mut delivery, &request, []).map(|()| delivery.id)
        })
        .await
    }

    /// The attempt that the route's worker makes now, if it may make one.
    async fn claim(&self, route: &'static str) -> Option<Attempt> {
        let mut hermes = Readiness::READY;
        hermes.tracking = Tracking::Present(PLUGIN);
        loop {
            match self
                .transact(route, move |txn, config| queue::step(txn, &config.routes[route], &hermes))
                .await
            {
                Step::Send(_, attempt) => return Some(attempt),
                Step::Wait(Duration::ZERO) => {}
                _ => return None,
            }
        }
    }

    async fn settle(
        &self,
        route: &'static str,
        attempt: &Attempt,
        verdict: Verdict,
        plugin: Option<Instance>,
    ) {
        let plugin = plugin.map(|instance| Mark { instance, is_draining: false });
        let (attempt, reply) = (attempt.clone(), Reply { plugin, ..Reply::of(verdict) });
        self.transact(route, move |txn, config| settle(txn, &config.routes[route], &attempt, &reply)).await;
    }

    /// Has Hermes take the route's next event, if that may go.
    async fn start(&self, route: &'static str) -> Option<Place> {
        let attempt = self.claim(route).await?;
        self.settle(route, &attempt, Verdict::Accepted, Some(PLUGIN)).await;
        self.board().await.place(&attempt.upstream_id).cloned()
    }

    async fn tell(&self, place: &Place, news: News, room: Room) {
        let asked = place.clone();
        self.transact(&place.route, move |txn, config| follow::follow(txn, config, &asked, &news, room))
            .await;
    }

    async fn end(&self, place: &Place, report: Report) {
        self.tell(place, News::Known(PLUGIN, report.into()), Room::Enough).await;
    }

    /// Lets time pass, and carries out the retries that fall due.
    async fn pass(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        let mut timers = Vec::new();
        self.rig.store.for_each("a", |timer: Timer| timers.push(timer)).await.unwrap();
        for timer in
            timers.into_iter().filter(|timer| timer.due <= self.now && matches!(timer.task, Task::Retry))
        {
            self.transact(&timer.route.clone(), move |txn, _| timer.retry(txn)).await;
        }
    }

    async fn board(&self) -> Board {
        self.transact("a", follow::mark_timeouts).await
    }

    /// Of the route `a`.
    async fn delivery(&self, id: DeliveryId) -> Delivery {
        self.transact("a", move |txn, _| txn.get(&id)).await.unwrap()
    }

    /// The waiting and the parked events of the route `a`, and their bytes.
    async fn counts(&self) -> [u64; 3] {
        let queue = self.transact("a", |txn, _| Queue::load(txn)).await;
        [queue.waiting, queue.parked, queue.bytes]
    }
}

fn success(tokens: u64) -> Report {
    let answer = Some("an answer".into());
    Report { state: RunState::Succeeded, tools: Some(BTreeMap::new()), tokens, answer, ..Report::default() }
}

/// A passing one, before any tool ran.
fn failure(fault: Fault) -> Report {
    Report { state: RunState::Failed, fault: Some(fault), transient: true, answer: None, ..success(0) }
}
