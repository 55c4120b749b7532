//! Behind a tunnel: a prefix on the path, the API on a port of its own, and whom `allow_from` judges.

use crate::api::{Caller, clients, key};
use crate::support::*;

#[test]
fn a_route_is_served_with_the_prefix_and_without_it_however_that_is_written() {
    for prefix in ["/hooks/a", " hooks/a/ ", "/webhooks"] {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &format!("listen.path_prefix = '{prefix}'\n[routes.r]"));
        let prefix = format!("/{}", prefix.trim().trim_matches('/'));
        let hook = v2("r", event(1));
        guard.send(&hook.with_path(&format!("{prefix}/webhooks/r"))).is(202, "accepted");
        guard.send(&hook).is(200, "duplicate");
        for wrong in
            ["/other".into(), format!("{prefix}x"), format!("{prefix}{prefix}"), format!("{prefix}/")]
        {
            guard.send(&hook.with_path(&format!("{wrong}/webhooks/r"))).is(404, "unknown_route");
        }
        guard.get(&format!("{prefix}/health")).is(200, "ok");
        assert_eq!(Vec::from_iter(hermes.requests().iter().map(|request| &request.path)), ["/webhooks/r"]);
    }
}

#[test]
fn a_signed_url_is_the_public_one_whether_or_not_the_proxy_strips_the_prefix() {
    for public_url in ["https://hooks.example.com", "https://hooks.example.com/in/"] {
        let hermes = Mock::start();
        let listen = format!("listen = {{ path_prefix = '/in', public_url = '{public_url}' }}");
        let guard = Guard::start(&hermes, &format!("{listen}\nroutes.r.scheme = 'hubspot'"));
        let url = "https://hooks.example.com/in/webhooks/r";
        for (n, path) in ["/in/webhooks/r", "/webhooks/r"].into_iter().enumerate() {
            let (body, millis) = (event(n), now() * 1000);
            let signature = sign::base64(sign::sha256(SECRET, format!("POST{url}{body}{millis}")));
            let hook = Hook::unsigned("r", body).with_path(path).with("X-HubSpot-Signature-v3", signature);
            guard.send(&hook.with("X-HubSpot-Request-Timestamp", millis)).is(202, "accepted");
        }
        assert_eq!(guard.cli("routes --json").exits(0).json()[0]["url"], url);
        guard.cli(&format!("selftest --run-agent --url {}/in", guard.url())).exits(0);
        guard.stop();
        guard.cli("routes").exits(0).says(url);
    }
}

#[test]
fn the_api_on_its_own_listener_is_not_published_and_serves_no_webhook() {
    let (hermes, api) = (Mock::start(), Port::reserve());
    let guard =
        Guard::start(&hermes, &format!("listen.api = '{}'\nroutes.r = {{}}\n{}", api.address, clients()));
    Caller(&guard, "a").call("GET", "/v1/models").is(404, "unknown_route");
    Wire::plain(api.address).write(v2("r", event(1)).bytes()).answer().is(404, "unknown_route");
    hermes.assert_untouched();

    let call = format!("GET /v1/models HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {}\r\n\r\n", key("a"));
    Wire::plain(api.address).write(call).answer();
    assert_eq!(hermes.requests()[0].path, "/v1/models");
    guard.send(&v2("r", event(1))).is(202, "accepted");
    guard.cli("selftest").exits(0).says("wrong key");
    guard.cli("status").exits(0).says(&format!("API {}", api.address));
}

#[test]
fn check_refuses_a_prefix_that_is_no_path_and_an_api_in_the_clear() {
    let guard = Guard::new(&Mock::stopped(), "listen.path_prefix = 'https://example.com/hooks'");
    guard.cli("check").exits(78).says("is not a path");
    guard.configure("listen = { api = '192.0.2.1:8642', trusted_proxies = '127.0.0.1' }");
    guard.cli("check").exits(78).says("in the clear");
    guard.configure(&format!("listen.api = '{}'", guard.address()));
    guard.cli("check").exits(78).says("another port");
}

#[test]
fn check_warns_where_allow_from_would_judge_the_proxy() {
    let guard = Guard::new(&Mock::stopped(), "");
    let cases = [
        ("", "127.0.0.1", Some("the whole internet")),
        ("address = '0.0.0.0:8443', tls = 'self-signed'", "::1", Some("the whole internet")),
        ("", "192.0.2.0/24", Some("refuse every sender")),
        ("trusted_proxies = '127.0.0.1'", "127.0.0.0/8", Some("sends no X-Forwarded-For")),
        ("address = '0.0.0.0:80', trusted_proxies = '10.0.0.0/8'", "10.1.0.0/16", Some("admits the proxy")),
        ("trusted_proxies = '127.0.0.1'", "192.0.2.0/24", None),
        ("address = '0.0.0.0:8443', tls = 'self-signed'", "192.0.2.0/24", None),
    ];
    for (listen, allowed, warning) in cases {
        for party in ["routes.r = {}\n[defaults]".into(), "[routes.r]".into(), clients()] {
            guard.configure(&format!("listen = {{ {listen} }}\n{party}\nallow_from = '{allowed}'"));
            let said = guard.cli("check").exits(0).stderr;
            let found = said.lines().find(|line| line.contains("allow_from"));
            assert_eq!(found.is_some(), warning.is_some(), "{listen}, {allowed}: {said}");
            assert_has(found.unwrap_or_default(), warning.unwrap_or_default());
        }
    }
}

#[test]
fn the_self_signed_certificate_takes_more_names_and_is_otherwise_kept() {
    let config = |names| format!("listen = {{ tls = 'self-signed', names = {names} }}\n[routes.r]");
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &config("[]"));
    let call = || {
        let client = guard.client_builder().resolve("guard.internal", guard.address()).build().unwrap();
        client.get(format!("https://guard.internal:{}/health", guard.public.number())).send()
    };
    assert!(call().is_err());
    guard.reconfigure(&config("['Guard.Internal', '192.0.2.7', '[2001:db8::1]']"));
    assert_eq!(call().unwrap().status(), 200);

    let made = guard.read("state/self-signed.crt");
    guard.reconfigure(&config("['2001:db8::1', '192.0.2.7']"));
    assert_eq!(guard.read("state/self-signed.crt"), made);
}

#[test]
fn a_retry_is_known_by_its_own_key_though_a_proxy_stamps_each_request_with_an_id() {
    let hermes = Mock::start();
    for (n, scheme) in ["hermes-v2", "hermes-v1", "bearer", "basic", "token"].into_iter().enumerate() {
        let secret = Sender::new(scheme).route_secret();
        let guard = Guard::start(
            &hermes,
            &format!("routes.r = {{ scheme = '{scheme}', secret.value = '{secret}' }}"),
        );
        let hook =
            |age: i64| Sender::new(scheme).at(now() - age).sign("r", event(n)).with("Idempotency-Key", "one");
        guard.send(&hook(9).with("X-Request-ID", "first")).is(202, "accepted");
        guard.send(&hook(0).with("X-Request-ID", "second")).is(200, "duplicate");
    }
    assert_eq!(hermes.run_count(), 5);
}
