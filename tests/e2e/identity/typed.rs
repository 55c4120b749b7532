//! `event_in_identity`

use crate::support::*;

const SHOPIFY: &str = "[routes.r]\nscheme = 'shopify'\n";

fn order(topic: &str, id: &str) -> Hook {
    let hook = Sender::new("shopify").sign("r", event(1));
    hook.with("X-Shopify-Topic", topic).with("X-Shopify-Webhook-Id", id)
}

fn topics(hermes: &Mock) -> Vec<String> {
    hermes.runs().iter().map(|run| run.header("X-GitHub-Event").unwrap().to_owned()).collect()
}

#[test]
fn one_body_runs_once_for_each_wanted_topic_however_many_others_come() {
    for (delivery, taken) in [("direct", "accepted"), ("queued", "queued")] {
        let hermes = Mock::start();
        let keys = format!("delivery = '{delivery}'\nevents = ['orders/paid', 'orders/updated']");
        let guard = Guard::start(&hermes, &format!("{SHOPIFY}{keys}"));
        guard.send(&order("orders/create", "a")).is(200, "ignored");
        (0..20)
            .for_each(|n| _ = guard.send(&order(&format!("other/{n}"), &n.to_string())).is(200, "ignored"));
        let wanted = [order("orders/paid", "b"), order("orders/updated", "c")];
        for hook in &wanted {
            assert_eq!(guard.send(hook).word(), taken);
        }
        for hook in &wanted {
            guard.send(hook).is(200, "duplicate");
            guard.send(&hook.with("X-Shopify-Webhook-Id", "new")).is(409, "replay");
        }
        hermes.await_runs(2);
        assert_eq!(topics(&hermes), ["orders/paid", "orders/updated"]);
    }
}

#[test]
fn one_id_may_serve_several_topics() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SHOPIFY);
    let hooks = [order("orders/create", "a"), order("orders/paid", "a")];
    hooks.iter().for_each(|hook| _ = guard.send(hook).is(202, "accepted"));
    hooks.iter().for_each(|hook| _ = guard.send(hook).is(200, "duplicate"));
}

#[test]
fn made_up_topics_run_one_body_no_more_than_sixteen_times() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SHOPIFY);
    let answers = Vec::from_iter((0..20).map(|n| guard.send(&order(&n.to_string(), &n.to_string()))));
    assert_eq!((count(&answers, "accepted"), count(&answers, "replay")), (16, 4));
}

#[test]
fn a_body_from_before_the_type_counted_does_not_run_again_under_its_first_topic() {
    let hermes = Mock::start();
    let as_released = "[schemes.shopify]
        header = 'X-Shopify-Hmac-Sha256'
        encoding = 'base64'
        id.header = 'X-Shopify-Webhook-Id'
        event.header = 'X-Shopify-Topic'";
    let guard = Guard::start(&hermes, &format!("{SHOPIFY}{as_released}"));
    guard.send(&order("orders/create", "a")).is(202, "accepted");
    guard.send(&order("orders/paid", "b")).is(409, "replay");
    guard.reconfigure(SHOPIFY);
    guard.send(&order("orders/create", "a")).is(200, "duplicate");
    guard.send(&order("orders/create", "new")).is(409, "replay");
    guard.send(&order("orders/paid", "b")).is(202, "accepted");
    assert_eq!(topics(&hermes), ["orders/create", "orders/paid"]);
}

#[test]
fn forgetting_one_topic_opens_no_replay_of_another() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SHOPIFY);
    guard.send(&order("orders/create", "a")).is(202, "accepted");
    guard.send(&order("orders/paid", "b")).is(202, "accepted");
    guard.cli("deliveries forget r a").exits(0);
    guard.send(&order("orders/paid", "new")).is(409, "replay");
    guard.send(&order("orders/create", "a")).is(202, "accepted");
}

#[test]
fn made_up_topics_that_are_filtered_leave_a_few_records_and_room_for_other_bodies() {
    let hermes = Mock::start();
    let config = |events| format!("{SHOPIFY}delivery = 'queued'\nqueue.max_size = '8KiB'\nevents = {events}");
    let guard = Guard::start(&hermes, &config("['orders/paid']"));
    (0..40).for_each(|n| _ = guard.send(&order(&format!("junk/{n}"), &n.to_string())).is(200, "ignored"));
    assert_eq!(guard.deliveries("").len(), 4);

    let other = Sender::new("shopify").sign("r", event(2)).with("X-Shopify-Topic", "orders/create");
    guard.send(&other.with("X-Shopify-Webhook-Id", "real")).is(200, "ignored");
    guard.reconfigure(&config("['orders/create']"));
    guard.cli("deliveries retry r real").exits(0);
    assert_eq!(hermes.await_runs(1), [2]);
}

#[test]
fn check_notes_a_route_that_takes_any_topic() {
    let hermes = Mock::start();
    for (keys, is_noted) in [("", true), ("events = ['orders/paid']", false)] {
        let report = Guard::new(&hermes, &format!("{SHOPIFY}{keys}")).cli("check").exits(0).text();
        assert_eq!(report.contains("made-up event types"), is_noted, "{report}");
    }
}
