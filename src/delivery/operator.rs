//! What an operator can see and do: `deliveries`, `pause` and `resume`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::alias::AliasName;
use super::deliver_only;
use super::id::DeliveryId;
use super::queue::{self, Head, Queue, registry};
use super::record::Delivery;
use super::report::{Retried, Row, Selection, Shown, Summary};
use super::state::State;
use crate::config::{Config, DeliveryMode, Route};
use crate::fingerprint::Fingerprint;
use crate::hermes::webhook::OutboundRequest;
use crate::store::{self, Durability, ErrorKind, Order, Store, Txn};

/// The inner error is the reason why a delivery is left as it was.
type Acted = store::Result<Result<(), &'static str>>;

pub(crate) struct Operator<'a> {
    pub store: &'a Store,
    pub config: &'a Config,
}

impl Operator<'_> {
    /// The newest `limit` deliveries by time of arrival, oldest first.
    pub(crate) async fn list(&self, selection: &Selection, limit: usize) -> anyhow::Result<Vec<Row>> {
        let mut newest = BTreeMap::new();
        for route in self.routes(selection.route.as_deref()).await? {
            let visit = |delivery: Delivery| {
                let id = delivery.id;
                if selection.has(&delivery, delivery.received) {
                    newest.insert(id, Row::new(&route, &delivery));
                }
                if newest.len() > limit {
                    newest.pop_first();
                }
                let are_rest_too_old =
                    newest.len() == limit && newest.keys().next().is_none_or(|&oldest| id <= oldest);
                if are_rest_too_old { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            self.store.range(&route, .., Order::Descending, visit).await?;
        }
        Ok(newest.into_values().collect())
    }

    pub(crate) async fn show(&self, route: &str, id: &str, with_body: bool) -> anyhow::Result<Shown> {
        let delivery = self.find(route, id).await?;
        let body = self.body(route, delivery.id).await?.map(|request| request.body);
        Ok(Shown {
            row: Row::new(route, &delivery),
            body_bytes: body.as_ref().map(|body| body.len()),
            body_base64: if with_body { body.map(|body| BASE64_STANDARD.encode(body)) } else { None },
        })
    }

    /// Puts a parked, delivered or ignored event at the back of the queue.
    pub(crate) async fn retry(&self, route: &str, id: &str) -> anyhow::Result<Row> {
        let delivery = self.find(route, id).await?;
        let size = self.body(route, delivery.id).await?.map(|request| request.size());
        let bounds = self.config.routes.get(route).cloned();
        let retry = move |txn: &mut Txn, delivery| retry(txn, bounds.as_deref(), delivery, size);
        Ok(Row::new(route, &self.act_on(route, id, retry).await?))
    }

    /// The same for many, by time of arrival. Their time is when they were last sent.
    pub(crate) async fn retry_all(&self, selection: &Selection, dry_run: bool) -> anyhow::Result<Retried> {
        let mut report = Retried::default();
        let queues = self.queues().await?;
        for route in self.routes(selection.route.as_deref()).await?.intersection(&queues) {
            let mut selected = Vec::new();
            let select = |delivery: Delivery| {
                if selection.has(&delivery, delivery.updated) {
                    selected.push(delivery.id);
                }
            };
            self.store.for_each(route, select).await?;
            for id in selected {
                let (selection, bounds) = (selection.clone(), self.config.routes.get(route).cloned());
                let size = self.body(route, id).await?.map(|request| request.size());
                let work = move |txn: &mut Txn| match txn.get::<Delivery>(&id)? {
                    None => Ok(Err("it has expired")),
                    Some(delivery) if !selection.has(&delivery, delivery.updated) => {
                        Ok(Err("it has moved on meanwhile"))
                    }
                    Some(delivery) if dry_run => Ok(size_to_retry(&delivery, size).map(drop)),
                    Some(delivery) => retry(txn, bounds.as_deref(), delivery, size),
                };
                let count = match self.store.transact(route, Durability::PowerLoss, work).await? {
                    Ok(()) => &mut report.retried,
                    Err(why) => report.skipped.entry(why.to_owned()).or_default(),
                };
                *count = count.saturating_add(1);
            }
        }
        Ok(report)
    }

    /// Erases a delivery and its body, so that the sender's next copy is a new event.
    pub(crate) async fn forget(&self, route: &str, id: &str) -> anyhow::Result<Row> {
        let erase = |txn: &mut Txn, delivery: Delivery| {
            if delivery.state().lease().is_some_and(|lease| lease.is_live(txn)) {
                return Ok(Err("it is being sent right now; try again in a moment"));
            }
            queue::erase(txn, &delivery).map(Ok)
        };
        Ok(Row::new(route, &self.act_on(route, id, erase).await?))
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
        if routes.is_empty() && paused {
            let which =
                route.map_or("no route has".into(), |route| format!("the route {route} does not have"));
            bail!("{which} delivery = \"queued\", so there is no queue to pause");
        }
        for route in &routes {
            self.store
                .transact(route, Durability::PowerLoss, move |txn| queue::set_paused(txn, paused))
                .await?;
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
            let holds_events = summary.waiting > 0 || summary.parked > 0 || summary.blocked.is_some();
            if holds_events || delivery == Some(DeliveryMode::Queued) {
                summaries.push(summary);
            }
        }
        Ok(summaries)
    }

    /// A damaged one counts as not kept.
    async fn body(&self, route: &str, id: DeliveryId) -> store::Result<Option<OutboundRequest>> {
        match self.store.load::<OutboundRequest>(route, &id).await {
            Err(error) if matches!(error.kind, ErrorKind::Damaged | ErrorKind::Corrupt) => Ok(None),
            loaded => loaded,
        }
    }

    async fn find(&self, route: &str, id: &str) -> anyhow::Result<Delivery> {
        self.act_on(route, id, |_, _| Ok(Ok(()))).await
    }

    /// Runs `act` on the delivery with this ID, the sender's or the guard's, and returns the
    /// delivery as it then is.
    async fn act_on(
        &self,
        route: &str,
        id: &str,
        act: impl Fn(&mut Txn, Delivery) -> Acted + Send + Sync + 'static,
    ) -> anyhow::Result<Delivery> {
        self.routes(Some(route)).await?;
        let senders_id = AliasName::SenderId(Fingerprint::of(id.trim()));
        let guards_id = DeliveryId::parse(id.trim());
        let work = move |txn: &mut Txn| {
            let found = match (senders_id.find(txn)?, guards_id) {
                (Some((_, delivery)), _) => Some(delivery),
                (None, Some(id)) => txn.get(&id)?,
                (None, None) => None,
            };
            let Some(delivery) = found else { return Ok(None) };
            let result = act(txn, delivery.clone())?;
            Ok(Some((txn.get(&delivery.id)?.unwrap_or(delivery), result)))
        };
        let found = self.store.transact(route, Durability::PowerLoss, work).await?;
        let (delivery, result) = found.with_context(|| {
            format!("the route {route} remembers no delivery {id:?}; see `deliveries list`")
        })?;
        result.map_err(|why| anyhow!("{id:?} is left as it was: {why}"))?;
        Ok(delivery)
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
    let mut summary = Summary { waiting, parked, bytes, paused, ..blank };
    if let Head::Waiting(first) = queue.first(txn)? {
        summary.oldest_age_seconds = first.age(txn.now).as_secs();
        if !paused && !first.detail.is_empty() {
            summary.blocked = Some(first.detail);
        }
    }
    Ok(summary)
}

/// `size` is that of the body, if it is kept.
fn size_to_retry(delivery: &Delivery, size: Option<u64>) -> Result<u64, &'static str> {
    match delivery.state() {
        State::Waiting(_) | State::Sending(..) | State::Forwarding(_) => Err("it is on its way already"),
        State::Filtered | State::Refused => {
            Err("it was never queued, so its body is not kept; have the sender redeliver it")
        }
        _ => size.ok_or("its body is not kept (only a queued route keeps one, for keep_delivered and while there is room)"),
    }
}

/// `route` gives the bounds, unless it has left the configuration.
fn retry(txn: &mut Txn, route: Option<&Route>, mut delivery: Delivery, size: Option<u64>) -> Acted {
    let size = match size_to_retry(&delivery, size) {
        Ok(size) => size,
        Err(why) => return Ok(Err(why)),
    };
    // A parked event is counted already.
    if let Some(route) = route
        && !delivery.state().is_parked()
        && queue::refusal(txn, route, size)?.is_some()
    {
        return Ok(Err("the queue is full"));
    }
    // A parked event whose answer was lost keeps its ID, so that Hermes can say if it has run. Of a
    // `deliver_only` one, Hermes cannot say.
    let is_deliver_only = deliver_only::applies(txn, route)?;
    if *delivery.state() == State::Delivered || !delivery.is_in_doubt || is_deliver_only {
        delivery.change_upstream_id();
    }
    queue::requeue(txn, &mut delivery, size).map(Ok)
}
