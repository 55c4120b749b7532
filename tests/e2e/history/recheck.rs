//! A refused request's diagnosis, and `history recheck`.

use super::{steps, text};
use crate::support::*;

const WRONG: &str = "secret.value = 'not-what-the-sender-has'";

#[test]
fn a_refusal_says_which_slip_was_made() {
    let hermes = Mock::start();
    let guard =
        Guard::start(&hermes, "routes.r = {}\nroutes.other.secret.value = 'the-secret-of-the-other-route'");
    for (secret, cause) in [
        (format!("{SECRET} "), "a trailing space"),
        (format!(" {SECRET}"), "a leading space"),
        (format!("{SECRET}\r\n"), "a trailing newline"),
        ("the-secret-of-the-other-route".into(), "the route other"),
        ("a guess".into(), "has another secret"),
    ] {
        guard.send(&Sender::new("hermes-v2").secret(&secret).sign("r", event(1))).is(401, "bad_signature");
        assert_has(text(&guard.history("--limit 1")[0]["cause"]), cause);
    }
}

#[test]
fn a_refused_event_runs_once_after_the_secret_is_mended_and_a_forged_one_never() {
    for delivery in ["direct", "queued"] {
        let hermes = Mock::start();
        let route = format!("[routes.r]\nscheme = 'github'\ndelivery = '{delivery}'");
        let guard = Guard::start(&hermes, &format!("{route}\n{WRONG}"));
        let hook = github("r", event(1), "lost");
        guard.send(&hook).is(401, "bad_signature");
        guard.send(&github("r", event(1), "forged").with_body(event(2))).is(401, "bad_signature");
        let id = text(&guard.history("")[0]["id"]).to_owned();
        guard.cli(&format!("history recheck {id}")).exits(1).says("still refused: bad_signature");

        guard.reconfigure(&route);
        guard.cli("history").says("authentic now, and a recheck delivers it");
        guard.cli("history recheck --all --dry-run").exits(0).says("would be delivered");
        guard.cli("history recheck forged").exits(1).says("still refused");
        guard.cli(&format!("history recheck {id} absent")).exits(1).says("no refused request \"absent\"");
        hermes.assert_untouched();

        let said = at_once(4, |_| guard.cli("history recheck --all").exits(0).text());
        assert!(said.iter().any(|said| said.contains("authentic now")));
        guard.send(&hook).is(200, "duplicate");
        assert_eq!(hermes.await_runs(1), [1]);
        assert_eq!(hermes.runs()[0].header("X-GitHub-Event"), Some("push"));
        assert_eq!(guard.history("--outcome refused")[0]["detail"], "saved by a recheck");
        assert_eq!(steps(&guard, &id)[..2], ["request bad_signature", "operator recheck"]);
    }
}

#[test]
fn an_event_that_its_sender_has_since_retried_does_not_run_again() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("[routes.r]\n{WRONG}"));
    guard.send(&Sender::new("hermes-v2").at(now() - 10).sign("r", event(1)).id("a")).is(401, "bad_signature");
    guard.reconfigure("[routes.r]");
    guard.send(&v2("r", event(1)).id("a")).is(202, "accepted");
    guard.cli("history recheck --all").exits(0).says("duplicate");
    assert_eq!(hermes.requests().len(), 1);
}

#[test]
fn a_timestamp_is_judged_as_of_arrival_but_not_past_the_dedupe_window() {
    let hermes = Mock::start();
    let routes = |secret| {
        format!(
            "defaults.tolerance = '2s'\n[routes.r]\n{secret}\n[routes.brief]\ndedupe_window = '1s'\n{secret}"
        )
    };
    let guard = Guard::start(&hermes, &routes(WRONG));
    for route in ["r", "brief"] {
        guard
            .send(&Sender::new("hermes-v2").at(now() + 1).sign(route, event(1)).id(route))
            .is(401, "bad_signature");
    }
    let_pass(4.1);
    guard.reconfigure(&routes(""));
    guard.cli("history recheck brief").exits(1).says("too old");
    guard.cli("history recheck r").exits(0).says("accepted");
    assert_eq!(hermes.requests().len(), 1);
}

#[test]
fn one_that_cannot_be_delivered_yet_is_kept_and_todays_rules_apply_to_it() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, &format!("[routes.r]\n{WRONG}"));
    guard.send(&v2("r", event(1)).id("a")).is(401, "bad_signature");
    guard.reconfigure("routes.r.allow_from = ['192.0.2.0/24']");
    guard.cli("history recheck a").exits(1).says("still refused: forbidden");
    guard.reconfigure("[routes.r]");
    guard.cli("history recheck --all").exits(1).says("NOT DELIVERED: hermes_unavailable");
    hermes.run();
    guard.cli("history recheck a").exits(0).says("accepted");
    assert_eq!(hermes.await_runs(1), [1]);
}

#[test]
fn a_request_that_signs_its_url_is_saved_by_mending_public_url() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes.r.scheme = 'twilio'");
    guard.send(&Sender::new("twilio").sign("r", "MessageStatus=sent")).is(401, "bad_signature");
    guard.reconfigure(&format!("listen.public_url = '{}'\nroutes.r.scheme = 'twilio'", sign::PUBLIC_URL));
    guard.cli("history recheck --all").exits(0).says("accepted");
    assert_eq!(hermes.runs()[0].text(), "MessageStatus=sent");
}

#[test]
fn tries_that_have_no_id_to_tell_them_by_are_delivered_only_by_name() {
    for scheme in ["hermes-v2", "bearer"] {
        let hermes = Mock::start();
        let route = format!("[routes.r]\nscheme = '{scheme}'");
        let guard = Guard::start(&hermes, &format!("{route}\n{WRONG}"));
        for ago in [20, 10] {
            guard.send(&Sender::new(scheme).at(now() - ago).sign("r", event(1))).is(401, "bad_signature");
        }
        guard.reconfigure(&route);
        guard.cli("history recheck --all").exits(1).says("it has no ID");
        let id = text(&guard.history("")[0]["id"]).to_owned();
        guard.cli(&format!("history recheck {id} --dry-run")).exits(0).says("it has no ID");
        hermes.assert_untouched();
        guard.cli(&format!("history recheck {id}")).exits(0);
        assert_eq!(hermes.run_count(), 1);
    }
}

#[test]
fn a_retry_of_an_event_that_ran_before_the_secret_broke_is_not_rechecked_once_that_is_forgotten() {
    let hermes = Mock::start();
    let route = "[routes.r]\nscheme = 'bearer'\ndedupe_window = '6s'";
    let guard = Guard::start(&hermes, route);
    let hook = Sender::new("bearer").sign("r", event(1)).id("a");
    guard.send(&hook).is(202, "accepted");
    guard.reconfigure(&format!("{route}\n{WRONG}"));
    let_pass(4.0);
    guard.send(&hook).is(401, "bad_signature");
    guard.reconfigure(route);
    let_pass(2.5);
    guard.cli("history recheck --all").exits(1).says("too old");
    assert_eq!(hermes.requests().len(), 1);
}

#[test]
fn one_that_the_filter_drops_is_kept_and_a_twin_is_settled() {
    let hermes = Mock::start();
    let route = "[routes.r]\nscheme = 'hermes-v1'";
    let guard = Guard::start(&hermes, &format!("{route}\n{WRONG}"));
    (0..2)
        .for_each(|_| _ = guard.send(&Sender::new("hermes-v1").sign("r", event(1))).is(401, "bad_signature"));
    guard.reconfigure(&format!("{route}\nrequire.n = 2"));
    guard.cli("history").says("authentic now, but filtered");
    for command in ["history recheck --all --dry-run", "history recheck --all"] {
        guard.cli(command).exits(0).says("NOT DELIVERED: filtered (`require` fails on n: it is 1)");
    }
    guard.reconfigure(route);
    guard.cli("history recheck --all").exits(0).says("accepted").says("replay");
    guard.cli("history recheck --all").exits(0).says("no refused request is kept");
    assert_eq!(hermes.requests().len(), 1);
}

#[test]
fn a_recheck_that_succeeds_ends_the_concern_about_signatures() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("[routes.r]\n{WRONG}"));
    (0..3).for_each(|n| _ = guard.send(&v2("r", event(n)).id(&format!("e{n}"))).is(401, "bad_signature"));
    guard.reconfigure("[routes.r]");
    guard.cli("status").says("were all refused");
    guard.cli("history recheck e0").exits(0);
    guard.cli("history recheck e0").exits(1).says("if it has been saved already");
    assert!(!guard.cli("status").text().contains("were all refused"));
}
