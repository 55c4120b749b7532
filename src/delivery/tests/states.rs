//! What must hold of every move, whatever the table says.

use crate::delivery::record::Delivery;
use crate::delivery::state::{Move, State, Ticket};
use crate::store::tests::rig::{Rig, SCOPE};
use crate::store::{Durability, Lease};
use crate::time::Time;

/// Every state that can be reached from arrival, with each move and where that leads.
async fn all_moves() -> Vec<(State, Move, Option<State>)> {
    use Move::*;
    let lease = Rig::memory(1).run(|txn| Ok(Lease::new(txn))).await;
    let ticket = Ticket { queued: Time::default(), size: 1, strikes: 0, pinned: Vec::new() };
    let moves = [
        Filter,
        Refuse,
        Forward(lease),
        Fail,
        LoseAnswer,
        Ignore,
        Deliver,
        Coalesce,
        Enqueue(ticket.clone()),
        Send(lease),
        Defer,
        Park,
        BackOff(ticket.clone()),
        ParkAfterRun(ticket),
        Hold(Vec::new()),
    ];
    let (mut states, mut table) = (vec![Delivery::new(Time::default()).state().clone()], Vec::new());
    let mut next = 0;
    while let Some(state) = states.get(next).cloned() {
        for step in &moves {
            let after = state.after(step.clone());
            states.extend(after.clone().filter(|after| !states.contains(after)));
            table.push((state.clone(), step.clone(), after));
        }
        next += 1;
    }
    assert_eq!(states.len(), 13);
    table
}

#[tokio::test]
async fn what_hermes_has_or_the_queue_holds_is_never_forwarded_filtered_or_refused() {
    for (state, step, after) in all_moves().await {
        let is_promised = state.is_taken() || state.ticket().is_some();
        if is_promised && matches!(step, Move::Forward(_) | Move::Filter | Move::Refuse) {
            assert_eq!(after, None, "{state:?} by {step:?}");
        }
    }
}

#[tokio::test]
async fn an_event_leaves_its_queue_only_for_hermes() {
    for (state, step, after) in all_moves().await {
        if let Some(after) = after.filter(|after| state.ticket().is_some() && after.ticket().is_none()) {
            assert!(after.is_taken() || after == State::Ignored, "{state:?} by {step:?}");
        }
    }
}

#[tokio::test]
async fn a_move_that_the_state_does_not_allow_fails_the_transaction() {
    let rig = Rig::memory(usize::MAX);
    let parked = rig.store.transact(SCOPE, Durability::ProcessCrash, |txn| {
        let mut delivery = Delivery::new(txn.now);
        delivery.expires = Time::NEVER;
        delivery.apply(txn, Move::Deliver, "")?;
        delivery.apply(txn, Move::Park, "")
    });
    let error = parked.await.unwrap_err().to_string();
    assert_eq!(error, "a delivery in the state Delivered cannot make the move Park");
    assert_eq!(rig.occupied().await, 0);
}
