//! A sender with one route's secret, and a Hermes that is slow to answer it.

use super::*;

fn stalling_one_route(limits: &str) -> (Mock, Guard) {
    let hermes = Mock::start();
    hermes.rule(|request| if request.path.ends_with("greedy") { Act::Stall } else { Act::Accept });
    let guard = with_long_timeouts(&hermes, &format!("{limits}\n[routes.greedy]"));
    (hermes, guard)
}

/// Sends each event once the one before it has reached Hermes, until one is refused instead.
fn fill(hermes: &Mock, guard: &Guard, padding: usize) -> Vec<Wire> {
    let (mut held, before) = (Vec::new(), hermes.run_count());
    let refused = || guard.metric("requests_total route=greedy outcome=overloaded").unwrap();
    let earlier = refused();
    while refused() == earlier {
        assert!(held.len() < 64, "nothing is refused");
        let hook = v2("greedy", event(before + held.len()) + &" ".repeat(padding));
        held.push(stall(guard.connect(), &hook.bytes()));
        eventually("it to be held or refused", || {
            hermes.run_count() == before + held.len() || refused() > earlier
        });
    }
    held
}

#[test]
fn one_route_cannot_hold_all_of_buffer_memory() {
    let (hermes, guard) = stalling_one_route("buffer_memory = '4MiB'");
    guard.run();
    let _held = [500_000, 50_000].map(|padding| fill(&hermes, &guard, padding));
    guard.send(&v2("r", event(0) + &" ".repeat(500_000))).is(202, "accepted");
}

#[test]
fn one_route_cannot_hold_every_connection() {
    let (hermes, guard) = stalling_one_route("max_connections = 8");
    guard.run();
    let mut held = Vec::from_iter((0..8).map(|n| {
        let wire = stall(guard.connect(), &v2("greedy", event(n)).bytes());
        hermes.await_requests((n + 1).min(6));
        wire
    }));
    guard.send(&v2("r", event(0))).is(202, "accepted");
    // Two waited for a share. The one that the guard happened to read first was shed for the newcomer.
    let answers = Vec::from_iter(held[6..].iter_mut().filter_map(Wire::try_answer));
    assert_eq!(answers.len(), 1);
    answers[0].is(503, "overloaded");
    assert_eq!(hermes.run_count(), 7);
}

#[test]
fn one_route_cannot_take_every_descriptor_through_http2_streams() {
    let (hermes, guard) = stalling_one_route("");
    let guard = guard.prelude("ulimit -n 64");
    guard.run();
    // Each connects first, or it would make a connection for every request.
    let client = || {
        let client =
            guard.client_builder().http2_prior_knowledge().pool_max_idle_per_host(1).build().unwrap();
        Answer::to(client.get(format!("{}/health", guard.url()))).unwrap();
        client
    };
    let clients = [client(), client()];
    thread::scope(|scope| {
        for n in 0..60 {
            let request = v2("greedy", event(n)).request(&clients[n % 2], guard.url());
            scope.spawn(|| Answer::to(request));
        }
        eventually("a refusal", || guard.metric("requests_total route=greedy").unwrap() > 0.0);
        let (held, answer) = (hermes.run_count(), guard.try_send(&v2("r", event(0))));
        hermes.rule(|_| Act::Accept);
        hermes.release();
        // Of 64 descriptors 24 are for connections, a request takes two, and a route may have 3 in 4.
        assert_eq!(held, 9);
        answer.unwrap().is(202, "accepted");
    });
}

#[test]
fn a_request_beyond_its_routes_share_goes_on_when_an_earlier_one_ends() {
    let (hermes, guard) = stalling_one_route("max_connections = 4");
    guard.run();
    let mut wires = Vec::from_iter((0..4).map(|n| stall(guard.connect(), &v2("greedy", event(n)).bytes())));
    hermes.await_requests(3);
    hermes.rule(|_| Act::Accept);
    hermes.release();
    wires.iter_mut().for_each(|wire| _ = wire.answer().is(202, "accepted"));
}

#[test]
fn strangers_give_up_their_descriptors_for_connections_to_hermes() {
    let (hermes, guard) = stalling_one_route("");
    let guard = guard.prelude("ulimit -n 256");
    guard.run();
    let _strangers = Vec::from_iter((0..300).map(|_| Wire::plain(guard.address())));
    let mut senders =
        Vec::from_iter((0..70).map(|n| stall(guard.connect(), &v2("greedy", event(n)).bytes())));
    eventually("each to be held or refused", || {
        hermes.run_count() as f64 + guard.metric("requests_total").unwrap() >= 70.0
    });
    guard.cli("reload").exits(0);
    hermes.release();
    senders.iter_mut().for_each(|wire| _ = wire.answer().is(202, "accepted"));
}
