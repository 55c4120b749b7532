//! `allow_origins`. `scripts/test-browser` tries it in a browser.

use super::*;

const PAGE: &str = "https://app.example.com";
const ALLOWED: &str = "Access-Control-Allow-Origin";

#[test]
fn only_a_listed_origin_is_let_in_and_only_with_its_own_clients_key() {
    let hermes = LaterHermes::start("0.22.0");
    let origins = "allow_origins = [' HTTPS://App.Example.com:443/', 'chrome-extension://abc']";
    let guard = Guard::start(&hermes, &format!("{}{origins}", clients()));
    let preflight = |origin: &str| {
        let hook = Hook::unsigned("", "").with_path("/v1/runs").with("Origin", origin);
        let hook =
            hook.with("Access-Control-Request-Method", "POST").with("Access-Control-Request-Headers", "x-a");
        guard
            .connect()
            .write(String::from_utf8(hook.bytes()).unwrap().replacen("POST", "OPTIONS", 1))
            .answer()
    };
    for origin in [PAGE, "chrome-extension://abc"] {
        let answer = preflight(origin);
        let allowed = [ALLOWED, "Access-Control-Allow-Methods", "Access-Control-Allow-Headers"];
        assert_eq!(
            (answer.status, allowed.map(|name| answer.header(name))),
            (204, [origin, "POST", "x-a"].map(Some))
        );
    }
    for origin in ["https://app.example.com.evil.test", "http://app.example.com", "null"] {
        assert_eq!((preflight(origin).status, preflight(origin).header(ALLOWED)), (401, None));
        assert_error(
            &Caller(&guard, "a").post("/v1/runs", &json!({}), &[("Origin", origin)]),
            403,
            "forbidden",
        );
    }
    let from_page = |client| {
        Caller(&guard, client).post("/v1/runs", &json!({}), &[("Origin", PAGE), ("Idempotency-Key", "k")])
    };
    for (client, status) in [("b", 403), ("nobody", 401)] {
        assert_eq!((from_page(client).status, from_page(client).header(ALLOWED)), (status, Some(PAGE)));
    }
    assert!(hermes.calls().is_empty());

    assert_eq!(ok(from_page("a")).header(ALLOWED), Some(PAGE));
    // A kept answer does not keep the origin, and a client that lists none takes any other.
    assert_eq!(ok(Caller(&guard, "a").keyed("/v1/runs", &json!({}), "k")).header(ALLOWED), None);
    let unlisted = Caller(&guard, "b").post("/v1/runs", &json!({}), &[("Origin", "https://other.test")]);
    assert_eq!(ok(unlisted).header(ALLOWED), None);
}

#[test]
fn what_is_not_one_origin_or_one_field_is_refused() {
    let guard = Guard::new(&Mock::stopped(), "");
    for origin in
        ["*", "null", "app.example.com", "https://*.example.com", "https://a.test/app", "https://u@a.test"]
    {
        guard.configure(&format!("{}allow_origins = ['{origin}']", clients()));
        guard.cli("check").exits(78).says("write one origin");
    }
    for field in ["*", "a.b", "a, b", ""] {
        guard.configure(&format!("{}pass_fields = ['{field}']", clients()));
        guard.cli("check").exits(78).says("write one top-level field");
    }
}
