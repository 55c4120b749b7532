//! What an operator can see and do: `deliveries`, `pause` and `resume`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, anyhow, bail, ensure};

use super::queue::{self, Head, Queue, registry};
use super::report::{Retried, Row, Selection, Shown, Summary};
use crate::config::{Config, DeliveryMode, Route};
use crate::delivery::{DeliverOnly, Delivery, Name, State};
use crate::fingerprint::Fingerprint;
use crate::hermes::webhook::OutboundRequest;
use crate::store::{self, Durability, ErrorKind, Store, Txn};

pub struct Operator<'a> {
    pub store: &'a Store,
    pub config: &'a Config,
}

impl Operator<'_> {
    /// The newest `limit` deliveries by time of arrival, oldest first.
    pub async fn list(&self, selection: &Selection, limit: usize) -> anyhow::Result<Vec<Row>> {
        let mut newest = BTreeMap::new();
        for route in self.routes(selection.route.as_deref()).await? {
            let visit = |delivery: Delivery| {
                if selection.has(&delivery, delivery.received) {
                    newest.insert(delivery.key.clone(), (route.clone(), delivery));
                }
                if newest.len() > limit {
                    newest.pop_first();
                }
            };
            self.store.scan(&route, visit).await?;
        }
        Ok(newest.into_values().map(|(route, delivery)| Row::new(&route, &delivery)).collect())
    }

    pub async fn show(&self, route: &str, id: &str, with_body: bool) -> anyhow::Result<Shown> {
        let row = self.on_delivery(route, id, |_, _| Ok(Ok(()))).await?;
        let parcel = self.body(route, &row.guard_id).await?;
        let body = parcel.map(|parcel| parcel.body);
        let encode = |body| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, body);
        Ok(Shown {
            row,
            body_bytes: body.as_ref().map(|body| body.len()),
            body_base64: body.filter(|_| with_body).map(encode),
        })
    }

    /// Puts a parked, delivered or ignored event at the back of the queue.
    pub async fn retry(&self, route: &str, id: &str) -> anyhow::Result<Row> {
        let row = self.on_delivery(route, id, |_, _| Ok(Ok(()))).await?;
        let size = self.body(route, &row.guard_id).await?.map(|parcel| parcel.size());
        let bounds = self.config.routes.get(route).cloned();
        let retry = move |txn: &mut Txn, delivery| requeue(txn, bounds.as_deref(), delivery, size);
        self.on_delivery(route, id, retry).await
    }

    /// The same for many, by time of arrival. Their time is when they were last sent.
    pub async fn retry_all(&self, selection: &Selection, dry_run: bool) -> anyhow::Result<Retried> {
        let mut report = Retried::default();
        let queues = self.queues().await?;
        for route in self.routes(selection.route.as_deref()).await?.intersection(&queues) {
            let mut keys = BTreeSet::new();
            let visit = |delivery: Delivery| {
                keys.extend(selection.has(&delivery, delivery.updated).then_some(delivery.key))
            };
            self.store.scan(route, visit).await?;
            for key in keys {
                let (selection, bounds) = (selection.clone(), self.config.routes.get(route).cloned());
                let size = self.body(route, &key).await?.map(|parcel| parcel.size());
                let work = move |txn: &mut Txn| match txn.get::<Delivery>(&key)? {
                    None => Ok(Err("it has expired")),
                    Some(delivery) if !selection.has(&delivery, delivery.updated) => {
                        Ok(Err("it has moved on meanwhile"))
                    }
                    Some(delivery) if dry_run => Ok(size_to_retry(&delivery, size).map(drop)),
                    Some(delivery) => requeue(txn, bounds.as_deref(), delivery, size),
                };
                match self.store.transact(route, Durability::PowerLoss, work).await? {
                    Ok(()) => report.retried += 1,
                    Err(why) => *report.skipped.entry(why.to_owned()).or_default() += 1,
                }
            }
        }
        Ok(report)
    }

    /// Erases a delivery and its body, so that the sender's next copy is a new event.
    pub async fn forget(&self, route: &str, id: &str) -> anyhow::Result<Row> {
        let erase = |txn: &mut Txn, mut delivery: Delivery| {
            if delivery.state.lease().is_some_and(|lease| lease.is_live(txn)) {
                return Ok(Err("it is being sent right now; try again in a moment"));
            }
            let mut queue = Queue::load(txn)?;
            queue.release(txn, &mut delivery)?;
            txn.delete::<OutboundRequest>(&delivery.key);
            txn.delete::<Delivery>(&delivery.key);
            // A paused queue has no worker to step over it.
            while matches!(queue.first(txn)?, Head::Gone) {
                queue.advance(txn);
            }
            queue.save(txn);
            Ok(Ok(()))
        };
        self.on_delivery(route, id, erase).await
    }

    /// Returns the routes whose queues are now paused, or running.
    pub async fn pause(&self, route: Option<&str>, paused: bool) -> anyhow::Result<Vec<String>> {
        // A route that has become direct has only its backlog to pause, but may still have a pause to lift.
        let queues = match paused {
            true => self.summaries().await?.into_iter().map(|queue| queue.route).collect(),
            false => self.queues().await?,
        };
        let routes: Vec<_> = self.routes(route).await?.intersection(&queues).cloned().collect();
        if routes.is_empty() && paused {
            let which =
                route.map_or("no route has".into(), |route| format!("the route {route} does not have"));
            bail!("{which} delivery = \"queued\", so there is no queue to pause");
        }
        for route in &routes {
            let set = move |txn: &mut Txn| Queue::load(txn).map(|queue| Queue { paused, ..queue }.save(txn));
            self.store.transact(route, Durability::PowerLoss, set).await?;
        }
        Ok(routes)
    }

    /// Every queue that is configured, or that still holds something.
    pub async fn summaries(&self) -> store::Result<Vec<Summary>> {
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
            let holds_events = summary.waiting + summary.parked > 0 || summary.blocked.is_some();
            if holds_events || delivery == Some(DeliveryMode::Queued) {
                summaries.push(summary);
            }
        }
        Ok(summaries)
    }

    /// A damaged one counts as not kept.
    async fn body(&self, route: &str, key: &str) -> store::Result<Option<OutboundRequest>> {
        match self.store.load::<OutboundRequest>(route, key).await {
            Err(error) if matches!(error.kind, ErrorKind::Damaged | ErrorKind::Corrupt) => Ok(None),
            loaded => loaded,
        }
    }

    /// Runs `act` on the delivery with this ID, the sender's or the guard's, and reports the
    /// delivery as it then is. `act` may decline, with a reason.
    async fn on_delivery(
        &self,
        route: &str,
        id: &str,
        act: impl Fn(&mut Txn, Delivery) -> store::Result<Result<(), &'static str>> + Send + Sync + 'static,
    ) -> anyhow::Result<Row> {
        self.routes(Some(route)).await?;
        let wanted = id.trim().to_owned();
        let work = move |txn: &mut Txn| {
            let by_sender =
                Name::follow(txn, &Name::of_id(Fingerprint::of(&wanted)))?.map(|(_, delivery)| delivery);
            let by_guard = txn.get::<Delivery>(wanted.split('-').next().unwrap_or_default())?;
            let Some(delivery) = by_sender.or(by_guard) else { return Ok(None) };
            let result = act(txn, delivery.clone())?;
            Ok(Some((txn.get(&delivery.key)?.unwrap_or(delivery), result)))
        };
        let found = self.store.transact(route, Durability::PowerLoss, work).await?;
        let (delivery, result) = found.with_context(|| {
            format!("the route {route} remembers no delivery {id:?}; see `deliveries list`")
        })?;
        result.map_err(|why| anyhow!("{id:?} is left as it was: {why}"))?;
        Ok(Row::new(route, &delivery))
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
        summary.blocked = Some(first.detail).filter(|detail| !detail.is_empty() && !paused);
    }
    Ok(summary)
}

/// `size` is that of the body, if it is kept.
fn size_to_retry(delivery: &Delivery, size: Option<u64>) -> Result<u64, &'static str> {
    match delivery.state {
        State::Waiting | State::Sending(_) | State::Forwarding(_) => Err("it is on its way already"),
        State::Filtered | State::Refused => {
            Err("it was never queued, so its body is not kept; have the sender redeliver it")
        }
        _ => size.ok_or("its body is not kept (only a queued route keeps one, for keep_delivered and while there is room)"),
    }
}

/// `route` gives the bounds, unless it has left the configuration.
fn requeue(
    txn: &mut Txn,
    route: Option<&Route>,
    mut delivery: Delivery,
    size: Option<u64>,
) -> store::Result<Result<(), &'static str>> {
    let size = match size_to_retry(&delivery, size) {
        Ok(size) => size,
        Err(why) => return Ok(Err(why)),
    };
    // A parked event is counted already.
    if let Some(route) = route.filter(|_| delivery.ticket.is_none())
        && queue::refusal(txn, route, size)?.is_some()
    {
        return Ok(Err("the queue is full"));
    }
    // A parked event whose answer was lost keeps its ID, so that Hermes can say if it has run. Of a
    // `deliver_only` one, Hermes cannot say.
    let is_deliver_only = route.is_some_and(|route| route.deliver_only) || DeliverOnly::is_noted(txn)?;
    if delivery.state == State::Delivered || !delivery.is_in_doubt() || is_deliver_only {
        delivery.start_afresh();
    }
    queue::send_again(txn, delivery, size).map(Ok)
}
