//! What an operator can see and do: `deliveries`, `pause` and `resume`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use anyhow::{Context, anyhow, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::future::join_all;
use tokio::task::spawn_blocking;

use super::action::{Action, Subject};
use super::alias::AliasName;
use super::held::HeldEvents;
use super::id::DeliveryId;
use super::queue::{self, Head, Queue, registry};
use super::record::Delivery;
use super::report::{Changed, Row, Selection, Shown, Stage, Summary};
use super::state::State;
use super::{entries, filtered};
use crate::config::{Config, DeliveryMode};
use crate::fingerprint::Fingerprint;
use crate::hermes::webhook::OutboundRequest;
use crate::history::{Class, Entry, History, Party, Step};
use crate::store::{self, Durability, ErrorKind, Order, Store, Txn};

/// The most rows for which `list` loads the run's answer, and the most that `change_all` reports.
const MAX_ROWS: usize = 1000;

pub(crate) struct Operator<'a> {
    pub store: &'a Store,
    pub config: &'a Config,
    pub history: &'a History,
}

impl Operator<'_> {
    /// The newest `limit` deliveries by time of arrival, oldest first.
    pub(crate) async fn list(&self, selection: &Selection, limit: usize) -> anyhow::Result<Vec<Row>> {
        let mut newest = BTreeMap::new();
        let mut visit = |route: &str, delivery: Delivery| {
            let is_too_old = newest.keys().next().is_none_or(|&oldest| delivery.id < oldest);
            if newest.len() == limit && is_too_old {
                return ControlFlow::Break(());
            }
            if selection.has(&delivery, delivery.received) {
                newest.insert(delivery.id, Row::new(route, &delivery));
            }
            if newest.len() > limit {
                newest.pop_first();
            }
            ControlFlow::Continue(())
        };
        let routes = self.routes(selection.route.as_deref()).await?;
        if selection.ids.is_empty() {
            let routes = self.with_matches(routes, selection).await;
            let (routes, ids) = (Vec::from_iter(routes.iter().map(String::as_str)), selection.received());
            self.store.range_in_each(&routes, ids, Order::Descending, visit).await?;
        } else {
            for route in &routes {
                self.visit(route, selection, Order::Descending, |delivery| visit(route, delivery)).await?;
            }
        }
        for (&id, row) in newest.iter_mut().rev().take(MAX_ROWS) {
            self.add_text(id, row).await?;
        }
        Ok(newest.into_values().collect())
    }

    pub(crate) async fn show(&self, route: &str, id: &str, with_body: bool) -> anyhow::Result<Shown> {
        self.routes(Some(route)).await?;
        let (mut shown, body) = self.with_body(route, &self.find(route, id).await?).await?;
        if with_body {
            shown.body_base64 = body.map(|body| BASE64_STANDARD.encode(body));
        }
        Ok(shown)
    }

    /// A delivery with its body, if that is kept. `None` once it has expired or been forgotten.
    pub(crate) async fn look_up(
        &self,
        route: &str,
        guard_id: &str,
    ) -> store::Result<Option<(Shown, Option<Bytes>)>> {
        let Some(id) = DeliveryId::parse(guard_id) else { return Ok(None) };
        let found = self.store.transact(route, Durability::ProcessCrash, move |txn| txn.get::<Delivery>(&id));
        match found.await? {
            Some(delivery) => self.with_body(route, &delivery).await.map(Some),
            None => Ok(None),
        }
    }

    /// Does `action` to one delivery, and returns it as it then is.
    pub(crate) async fn change(&self, action: Action, route: &str, id: &str) -> anyhow::Result<Row> {
        self.routes(Some(route)).await?;
        let found = self.find(route, id).await?.id;
        let acted = self.act(action, route, found, Selection::default(), false).await?;
        acted.map_err(|why| anyhow!("{id:?} is left as it was: {why}"))
    }

    /// The same for many, by time of arrival.
    pub(crate) async fn change_all(
        &self,
        action: Action,
        selection: &Selection,
        dry_run: bool,
    ) -> anyhow::Result<Changed> {
        let mut report = Changed::default();
        let mut routes = self.routes(selection.route.as_deref()).await?;
        if action == Action::Retry && selection.ids.is_empty() && selection.runs.is_empty() {
            routes = &routes & &self.queues().await?;
        }
        for route in &routes {
            let mut selected = Vec::new();
            self.visit(route, selection, Order::Ascending, |delivery| {
                if selection.has(&delivery, action.time_of(&delivery)) {
                    selected.push(delivery.id);
                }
                ControlFlow::Continue(())
            })
            .await?;
            for id in selected {
                let count = match self.act(action, route, id, selection.clone(), dry_run).await? {
                    Ok(row) => {
                        if report.deliveries.len() < MAX_ROWS {
                            report.deliveries.push(row);
                        }
                        &mut report.count
                    }
                    Err(why) => report.skipped.entry(why.to_owned()).or_default(),
                };
                *count = count.saturating_add(1);
            }
        }
        Ok(report)
    }

    /// Returns the routes whose queues are now paused, or running.
    pub(crate) async fn pause(&self, route: Option<&str>, paused: bool) -> anyhow::Result<Vec<String>> {
        // A route that has become direct has only its backlog to pause, but may still have a pause to lift.
        let queues = if paused {
            self.summaries().await?.into_iter().map(|queue| queue.route).collect()
        } else {
            self.queues().await?
        };
        let routes: Vec<_> = self.routes(route).await?.intersection(&queues).cloned().collect();
        for route in &routes {
            self.store
                .transact(route, Durability::PowerLoss, move |txn| queue::set_paused(txn, paused))
                .await?;
            let act = Entry::new(Step::Operator, if paused { "pause" } else { "resume" }, Class::Ok);
            self.history.record(Party::route(route), act);
        }
        Ok(routes)
    }

    /// Every queue that is configured, or that still holds something.
    pub(crate) async fn summaries(&self) -> store::Result<Vec<Summary>> {
        let mut summaries = Vec::new();
        for route in self.queues().await? {
            let delivery = self.config.routes.get(&route).map(|route| route.delivery);
            let blank = Summary { route, configured: delivery.is_some(), ..Summary::default() };
            let look = {
                let blank = blank.clone();
                move |txn: &mut Txn| summarise(txn, blank.clone())
            };
            let summary = match self.store.transact(&blank.route, Durability::ProcessCrash, look).await {
                Err(error) if matches!(error.kind, ErrorKind::Damaged | ErrorKind::Newer) => {
                    Summary { blocked: Some(error.to_string()), ..blank }
                }
                summary => summary?,
            };
            let holds_events =
                summary.waiting > 0 || summary.parked > 0 || summary.held > 0 || summary.blocked.is_some();
            if holds_events || delivery == Some(DeliveryMode::Queued) {
                summaries.push(summary);
            }
        }
        Ok(summaries)
    }

    async fn with_body(&self, route: &str, delivery: &Delivery) -> store::Result<(Shown, Option<Bytes>)> {
        let body = self.body(route, delivery.id).await?.map(|request| request.body);
        let mut row = Row::new(route, delivery);
        self.add_text(delivery.id, &mut row).await?;
        Ok((Shown { row, body_bytes: body.as_ref().map(Bytes::len), body_base64: None }, body))
    }

    /// A damaged one counts as not kept.
    async fn body(&self, route: &str, id: DeliveryId) -> store::Result<Option<OutboundRequest>> {
        self.store.load_unless_damaged(route, &id).await
    }

    /// The inner error is the reason why the delivery is left as it was.
    async fn act(
        &self,
        action: Action,
        route: &str,
        id: DeliveryId,
        selection: Selection,
        dry_run: bool,
    ) -> store::Result<Result<Row, &'static str>> {
        let subject = self.subject(action, route, id).await?;
        let work = move |txn: &mut Txn| {
            let mut delivery = match txn.get::<Delivery>(&id)? {
                None => return Ok(Err("it has expired")),
                Some(delivery) if selection.has(&delivery, action.time_of(&delivery)) => delivery,
                Some(_) => return Ok(Err("it has moved on meanwhile")),
            };
            if let Some(why) = action.obstacle(txn, &subject, &delivery)? {
                return Ok(Err(why));
            }
            if !dry_run {
                action.apply(txn, &subject, &mut delivery)?;
            }
            Ok(Ok(delivery))
        };
        let acted = self.store.transact(route, Durability::PowerLoss, work).await?;
        if !dry_run && let Ok(delivery) = &acted {
            self.history.record(Party::route(route), entries::operator(delivery, action.into()));
            if action == Action::Forget {
                self.history.payloads.forget(route, &id.to_string());
            }
        }
        Ok(acted.map(|delivery| Row::new(route, &delivery)))
    }

    async fn subject(&self, action: Action, name: &str, id: DeliveryId) -> store::Result<Subject> {
        let route = self.config.routes.get(name).cloned();
        let mut subject = Subject { name: name.to_owned(), route, body_size: None, refiltered: None };
        let body = if action == Action::Retry { self.body(name, id).await? } else { None };
        let Some(body) = body else { return Ok(subject) };
        subject.body_size = Some(body.size());
        let delivery =
            self.store.transact(name, Durability::ProcessCrash, move |txn| txn.get::<Delivery>(&id));
        let Some(delivery) = delivery.await?.filter(|delivery| *delivery.state() == State::Filtered) else {
            return Ok(subject);
        };
        let refiltered = match subject.route.clone() {
            None => Err("its route has left the configuration"),
            Some(route) => spawn_blocking(move || filtered::filter_again(&route, delivery, body))
                .await
                .map_err(store::Error::new)?,
        };
        subject.body_size = refiltered.as_ref().ok().map(|event| event.request.size());
        subject.refiltered = Some(refiltered);
        Ok(subject)
    }

    /// Visits the deliveries that `selection` names, or else all of the route's. An ID that finds
    /// none is an error before any is visited.
    async fn visit(
        &self,
        route: &str,
        selection: &Selection,
        order: Order,
        visit: impl FnMut(Delivery) -> ControlFlow<()>,
    ) -> anyhow::Result<()> {
        if selection.ids.is_empty() {
            return Ok(self.store.range(route, .., order, visit).await?);
        }
        let mut named = BTreeMap::new();
        for id in &selection.ids {
            let delivery = self.find(route, id).await?;
            named.insert(delivery.id, delivery);
        }
        let _ = match order {
            Order::Ascending => named.into_values().try_for_each(visit),
            Order::Descending => named.into_values().rev().try_for_each(visit),
        };
        Ok(())
    }

    /// By the guard's ID or the sender's. The guard's comes first, since a sender can choose any. What is
    /// held comes last, since a stranger can.
    async fn find(&self, route: &str, id: &str) -> anyhow::Result<Delivery> {
        let senders_id = Fingerprint::of(id.trim());
        let guards_id = DeliveryId::parse(id.trim());
        let find = move |txn: &mut Txn| {
            if let Some(id) = guards_id
                && let Some(delivery) = txn.get(&id)?
            {
                return Ok(vec![delivery]);
            }
            let named = AliasName::SenderId(senders_id).find(txn)?.map(|(_, delivery)| delivery);
            let mut found = Vec::from_iter(named.filter(|delivery| !delivery.state().is_held()));
            if found.iter().all(Delivery::is_twin) {
                for id in HeldEvents::load(txn)?.claiming(senders_id) {
                    found.extend(txn.get::<Delivery>(&id)?);
                }
            }
            Ok(found)
        };
        let mut found = self.store.transact(route, Durability::ProcessCrash, find).await?;
        ensure!(
            found.len() < 2,
            "several events were held as {id:?}; name one by the guard's ID, which `deliveries list --json` has"
        );
        found
            .pop()
            .with_context(|| format!("the route {route} remembers no delivery {id:?}; see `deliveries list`"))
    }

    /// Adds the run's answer, which is stored apart.
    async fn add_text(&self, id: DeliveryId, row: &mut Row) -> store::Result<()> {
        if let Some(run) = row.run.take_if(|run| run.target.is_some()) {
            row.run = Some(run.for_operator(self.store.load_unless_damaged(&row.route, &id).await?));
        }
        Ok(())
    }

    /// Leaves out the routes whose queue shows that they have nothing in the states that are asked for.
    async fn with_matches(&self, routes: BTreeSet<String>, selection: &Selection) -> Vec<String> {
        let is_queued = |stage: &Stage| matches!(stage, Stage::Waiting | Stage::Parked | Stage::Held);
        if selection.states.is_empty() || !selection.states.iter().all(is_queued) {
            return routes.into_iter().collect();
        }
        let holds_events = |txn: &mut Txn| {
            let queue = Queue::load(txn)?;
            Ok(queue.waiting > 0 || queue.parked > 0 || HeldEvents::load(txn)?.count() > 0)
        };
        let look = |route| self.store.transact(route, Durability::ProcessCrash, holds_events);
        let found = join_all(Vec::from_iter(routes.iter().map(String::as_str).map(look))).await;
        // A queue that cannot be read shows nothing.
        let routes = routes.into_iter().zip(found).filter(|(_, holds)| !matches!(holds, Ok(false)));
        routes.map(|(route, _)| route).collect()
    }

    /// The route named, or all of them, including any that only the store still knows.
    async fn routes(&self, only: Option<&str>) -> anyhow::Result<BTreeSet<String>> {
        let mut routes = self.queues().await?;
        routes.extend(self.config.routes.keys().cloned());
        let Some(only) = only else { return Ok(routes) };
        ensure!(
            routes.contains(only),
            "there is no route {only:?}; there are: {}",
            Vec::from_iter(routes).join(", ")
        );
        Ok([only.to_owned()].into())
    }

    /// The routes that are queued, or ever were.
    async fn queues(&self) -> store::Result<BTreeSet<String>> {
        let mut routes = registry::read(self.store).await?;
        let queued = self.config.routes.values().filter(|route| route.is_queued());
        routes.extend(queued.map(|route| route.name.clone()));
        Ok(routes)
    }
}

fn summarise(txn: &mut Txn, blank: Summary) -> store::Result<Summary> {
    let queue = Queue::load(txn)?;
    let Queue { waiting, parked, bytes, paused, .. } = queue;
    let held = HeldEvents::load(txn)?;
    let mut summary = Summary {
        waiting,
        parked,
        held: held.count(),
        held_at_bound: held.is_at_bound(),
        bytes,
        paused,
        ..blank
    };
    if let Head::Waiting(first) = queue.first(txn)? {
        summary.oldest_age_seconds = first.age(txn.now).as_secs();
        if !paused && !first.detail.is_empty() {
            summary.blocked = Some(first.detail);
        }
    }
    Ok(summary)
}
