//! A delivery's steps, as the history shows them.

use super::record::Delivery;
use super::run::record::{CallbackState, End};
use crate::hermes::plugin::RunState;
use crate::hermes::webhook::Reply;
use crate::history::{Class, Entry, Step};

pub(super) fn attempt(delivery: &Delivery, reply: &Reply) -> Entry {
    let outcome = reply.verdict.outcome();
    let entry = of(delivery, Step::Attempt, outcome.word(), outcome.into());
    Entry { status: reply.status.map(|status| status.as_u16()), ..entry }.with_detail(&reply.detail)
}

pub(super) fn parked(delivery: &Delivery) -> Entry {
    of(delivery, Step::Parked, "parked", Class::Failed).with_detail(&delivery.detail)
}

pub(super) fn run(delivery: &Delivery, end: &End) -> Entry {
    let class = match end.state {
        _ if end.has_missed_target() => Class::Failed,
        RunState::Succeeded => Class::Ok,
        _ if end.is_final && !end.needs_operator() => Class::Skipped,
        _ => Class::Failed,
    };
    let notes = [
        end.reason.as_deref(),
        end.detail.as_deref(),
        end.has_missed_target().then_some("its answer has not reached its target"),
        (!end.is_final).then_some("it will be run again"),
    ];
    let entry = Entry {
        duration_ms: Some(end.duration_ms).filter(|&duration| duration > 0),
        tokens: Some(end.tokens).filter(|&tokens| tokens > 0),
        cost_usd: end.cost_usd,
        ..of(delivery, Step::Run, end.state.into(), class)
    };
    entry.with_detail(&Vec::from_iter(notes.into_iter().flatten()).join("; "))
}

/// `state` is the callback's after an attempt.
pub(super) fn callback(delivery: &Delivery, state: CallbackState, cause: &str) -> Entry {
    let (outcome, class) = match state {
        CallbackState::Sent => ("sent", Class::Ok),
        CallbackState::Pending => ("failed", Class::Failed),
        CallbackState::Failed => ("abandoned", Class::Failed),
    };
    of(delivery, Step::Callback, outcome, class).with_detail(cause)
}

pub(super) fn operator(delivery: &Delivery, act: &'static str) -> Entry {
    of(delivery, Step::Operator, act, Class::Ok)
}

fn of(delivery: &Delivery, step: Step, outcome: &'static str, class: Class) -> Entry {
    Entry {
        delivery_id: delivery.shown_id.clone(),
        guard_id: Some(delivery.id.to_string()),
        event: delivery.event_type.clone(),
        ..Entry::new(step, outcome, class)
    }
}
