//! Senders that bring a JWT, and the keys that the guard fetches for them.

use crate::sdks::sdk_accepts;
use crate::support::sign::sha256;
use crate::support::*;

const PINS: &str =
    "issuer = 'https://login.example.com'\naudience = 'guard'\nsubject = ['deployer', 'tester']";

fn claims(changes: Value) -> Value {
    let mut claims =
        json!({"iss": "https://login.example.com", "aud": "guard", "sub": "deployer", "exp": now() + 300});
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    claims
}

fn bearing(token: &str, body: impl AsRef<[u8]>) -> Hook {
    Hook::unsigned("r", body).with("Authorization", format!("Bearer {token}"))
}

fn good(issuer: &Issuer) -> Hook {
    bearing(&issuer.token(&claims(json!({}))), event(1))
}

fn jwks(issuers: &[&Issuer]) -> Value {
    json!({"keys": Vec::from_iter(issuers.iter().map(|issuer| issuer.jwk()))})
}

fn with_file(hermes: &Mock, route: &str, keys: impl ToString) -> Guard {
    let guard = Guard::new(hermes, &format!("[routes.r]\nkeys.file = 'keys'\n{route}"));
    guard.write("keys", keys.to_string());
    guard.run();
    guard
}

fn fetching(server: &KeyServer, refresh: &str) -> String {
    format!(
        "[routes.r]\nscheme = 'oidc'\n{PINS}\nkeys = {{ url = '{}/jwks', refresh = '{refresh}' }}",
        server.url
    )
}

#[test]
fn only_a_live_token_with_every_pinned_claim_passes() {
    let (hermes, rsa, ec) = (Mock::start(), Issuer::rsa("one"), Issuer::p256("two"));
    let guard = with_file(&hermes, &format!("scheme = 'oidc'\n{PINS}\nclaims.team = 7"), jwks(&[&rsa, &ec]));
    let send = |issuer: &Issuer, mut changes: Value| {
        changes.as_object_mut().unwrap().entry("team").or_insert(json!(7));
        guard.send(&bearing(&issuer.token(&claims(changes)), event(1)))
    };
    for (changes, word) in [
        (json!({"iss": "https://login.example.com.evil.example"}), "bad_signature"),
        (json!({"aud": "another"}), "bad_signature"),
        (json!({"aud": []}), "bad_signature"),
        (json!({"sub": "intruder"}), "bad_signature"),
        (json!({"team": 8}), "bad_signature"),
        (json!({"aud": null}), "bad_signature"),
        (json!({"sub": null}), "bad_signature"),
        (json!({"exp": null}), "bad_signature"),
        (json!({"exp": "never"}), "bad_signature"),
        (json!({"exp": now() - 120}), "stale_timestamp"),
        (json!({"nbf": now() + 200}), "stale_timestamp"),
    ] {
        send(&rsa, changes).is(401, word);
    }
    send(&Issuer::p256("two"), json!({})).is(401, "bad_signature");
    hermes.assert_untouched();
    guard.await_log(&["`sub` is", "intruder"]);

    send(&rsa, json!({})).is(202, "accepted");
    send(&ec, json!({"sub": "tester", "aud": ["another", "guard"], "team": "7"})).is(202, "accepted");
    assert!(hermes.runs().iter().all(|run| run.header("Authorization").is_none()));
    assert!(!guard.log().contains("eyJ"));
}

#[test]
fn a_token_chooses_neither_its_algorithm_nor_its_key() {
    let (hermes, rsa, intruder) = (Mock::start(), Issuer::rsa("one"), Issuer::rsa("one"));
    let server = KeyServer::start();
    let mut keys = jwks(&[&rsa]);
    keys["keys"].as_array_mut().unwrap().push(json!({"kty": "oct", "kid": "shared", "k": "c2VjcmV0"}));
    server.publish("/jwks", keys);
    server.publish("/intruder", jwks(&[&intruder]));
    let guard = server.trusted_by(Guard::new(&hermes, &fetching(&server, "1h")));
    guard.run();
    let (claims, pem) = (claims(json!({})), rsa.key.public_key_pem());
    let own_keys = json!({"alg": "RS256", "kid": "new", "jwk": intruder.jwk(), "jku": format!("{}/intruder", server.url)});
    for token in [
        Issuer::forge(&json!({"alg": "none"}), &claims, |_| Vec::new()),
        Issuer::forge(&json!({"alg": "None", "kid": "one"}), &claims, |message| rsa.sign(message)),
        Issuer::forge(&json!({"alg": "HS256", "kid": "one"}), &claims, |message| sha256(&pem, message)),
        Issuer::forge(&json!({"alg": "HS256", "kid": "shared"}), &claims, |message| {
            sha256("secret", message)
        }),
        Issuer::forge(&json!({"alg": "RS512", "kid": "one"}), &claims, |message| rsa.sign(message)),
        Issuer::forge(&json!({"alg": "ES256", "kid": "one"}), &claims, |message| rsa.sign(message)),
        Issuer::forge(&json!({"alg": "RS256", "kid": "one"}), &claims, |_| Vec::new()),
        Issuer::forge(&own_keys, &claims, |message| intruder.sign(message)),
        SECRET.into(),
    ] {
        assert_eq!(guard.send(&bearing(&token, event(1))).status, 401, "{token}");
    }
    hermes.assert_untouched();
    guard.send(&good(&rsa)).is(202, "accepted");
    assert_eq!(server.targets(), ["/jwks"]);
}

#[test]
fn a_rotated_key_comes_into_force_and_the_withdrawn_one_goes() {
    let (hermes, server, old, new) =
        (Mock::start(), KeyServer::start(), Issuer::p256("old"), Issuer::p256("new"));
    server.publish("/jwks", jwks(&[&old]));
    let guard = server.trusted_by(Guard::new(&hermes, &fetching(&server, "1s")));
    guard.run();
    guard.send(&good(&old)).is(202, "accepted");
    guard.send(&good(&new)).is(401, "bad_signature");
    server.publish("/jwks", jwks(&[&new]));
    eventually("the new key", || guard.send(&good(&new)).is_success());
    guard.send(&good(&old)).is(401, "bad_signature");
}

#[test]
fn a_reload_and_a_start_fetch_the_keys_and_a_recheck_saves_what_came_too_soon() {
    let (hermes, server) = (Mock::start(), KeyServer::start());
    let [first, second, third] = ["first", "second", "third"].map(Issuer::p256);
    server.publish("/jwks", jwks(&[&first]));
    let guard = server.trusted_by(Guard::new(&hermes, &fetching(&server, "12h")));
    guard.run();
    server.publish("/jwks", jwks(&[&second]));
    guard.send(&good(&second).id("early")).is(401, "bad_signature");
    guard.await_log(&["names the key", "second"]);
    guard.cli("reload").exits(0);
    eventually("the first key to go", || guard.send(&good(&first).id("late")).status == 401);
    guard.cli("history recheck early").exits(0);
    guard.send(&good(&second).id("early")).is(200, "duplicate");

    server.publish("/jwks", jwks(&[&third]));
    guard.stop();
    guard.run();
    eventually("the third key", || guard.send(&good(&third)).is_success());
}

#[test]
fn while_the_key_server_is_down_the_last_keys_serve_and_without_any_the_sender_is_told_to_retry() {
    let (hermes, server, issuer) = (Mock::start(), KeyServer::start(), Issuer::p256("one"));
    server.set_down(true);
    let guard = server.trusted_by(Guard::new(&hermes, &fetching(&server, "1s")));
    guard.run();
    guard.send(&good(&issuer)).is(503, "keys_unavailable").retry_after();
    guard.cli("status").says("keys of r cannot be fetched").says("gets 503");
    guard.cli("doctor").says("problem: the keys of r cannot be fetched");
    hermes.assert_untouched();

    server.publish("/jwks", jwks(&[&issuer]));
    server.set_down(false);
    eventually("the keys", || guard.send(&good(&issuer)).is_success());
    let error = || guard.status()["routes"][0]["secrets"][0]["error"].as_str().unwrap_or_default().to_owned();
    for (status, body, cause) in [
        ("302 Found\r\nLocation: /elsewhere", String::new(), "said 302"),
        ("200 OK", json!({"keys": []}).to_string(), "no public key"),
        ("200 OK", json!({"jwks_uri": "https://login.example.com/jwks"}).to_string(), "discovery document"),
        ("200 OK", " ".repeat(300_000), "over 256 KiB"),
    ] {
        server.answer("/jwks", status, body);
        eventually(cause, || error().contains(cause));
        guard.send(&good(&issuer)).is(202, "accepted");
    }
    guard.cli("status").says("The last ones serve until");
    guard.send(&good(&Issuer::p256("new"))).is(503, "keys_unavailable");
    assert!(server.targets().iter().all(|target| target == "/jwks"));

    server.set_down(true);
    guard.kill();
    guard.run();
    guard.send(&good(&issuer)).is(202, "accepted");
    guard.write("body", event(1));
    let header = format!("Authorization: {}", good(&issuer).header("Authorization"));
    Output::of(guard.command().args(["verify", "r", "--body", "body", "-H", &header])).exits(0);
}

#[test]
fn a_copy_of_the_keys_serves_for_a_day() {
    let (hermes, server, issuer) = (Mock::start(), KeyServer::start(), Issuer::p256("one"));
    server.publish("/jwks", jwks(&[&issuer]));
    let guard = server.trusted_by(Guard::new(&hermes, &fetching(&server, "1h")));
    guard.run();
    let is_copy = |name: &String| name.starts_with("keys-") && name.ends_with(".json");
    let names = || {
        guard.path("state").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap())
    };
    let file = format!("state/{}", wait_for("the copy", || names().find(is_copy)));
    guard.stop();
    let mut copy: Value = guard.read(&file).parse().unwrap();
    copy["fetched"] = json!((now() - 25 * 3600) * 1000);
    guard.write(&file, copy.to_string());
    server.set_down(true);
    guard.run();
    guard.send(&good(&issuer)).is(503, "keys_unavailable");
}

#[test]
fn a_push_from_pubsub_passes_as_googles_sdk_judges_it_and_runs_once() {
    let (hermes, google) = (Mock::start(), Issuer::rsa("g"));
    let account = "push@project.iam.gserviceaccount.com";
    let guard = with_file(
        &hermes,
        &format!("scheme = 'google-pubsub'\naudience = 'guard'\nsubject = '{account}'"),
        jwks(&[&google]),
    );
    let push = |changes: Value, id: &str, attempt: u8| {
        let mut all = claims(
            json!({"iss": "accounts.google.com", "iat": now(), "email": account, "email_verified": true}),
        );
        all.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        bearing(
            &google.token(&all),
            json!({"message": {"messageId": id}, "deliveryAttempt": attempt}).to_string(),
        )
    };
    let key = json!({"certificates": {"g": google.certificate()}, "audience": "guard"}).to_string();
    assert!(sdk_accepts("google-pubsub", &key, &push(json!({}), "1", 1)));
    for forged in
        [push(json!({"aud": "another"}), "1", 1), push(json!({"iss": "accounts.example.com"}), "1", 1)]
    {
        assert!(!sdk_accepts("google-pubsub", &key, &forged));
        guard.send(&forged).is(401, "bad_signature");
    }
    for changes in
        [json!({"email": "other@project.iam.gserviceaccount.com"}), json!({"email_verified": false})]
    {
        guard.send(&push(changes, "1", 1)).is(401, "bad_signature");
    }
    guard.send(&push(json!({}), "1", 1)).is(202, "accepted");
    guard.send(&push(json!({"iss": "https://accounts.google.com"}), "1", 2)).is(200, "duplicate");
    guard.send(&push(json!({}), "2", 1)).is(202, "accepted");
}

#[test]
fn github_actions_is_pinned_to_a_repository_with_a_key_in_pem() {
    let (hermes, github) = (Mock::start(), Issuer::rsa("g"));
    let route =
        "scheme = 'github-actions'\naudience = 'guard'\nsubject_claim = 'repository_id'\nsubject = 74";
    let guard = with_file(&hermes, route, github.key.public_key_pem());
    let job = |id: &str| {
        let claims =
            claims(json!({"iss": "https://token.actions.githubusercontent.com", "repository_id": id}));
        bearing(&github.token(&claims), event(1)).with("Idempotency-Key", "run-1")
    };
    guard.send(&job("75")).is(401, "bad_signature");
    guard.send(&job("74")).is(202, "accepted");
    guard.send(&job("74")).is(200, "duplicate");
}

#[test]
fn a_scheme_of_ones_own_takes_a_jwt_from_any_header() {
    let (hermes, issuer) = (Mock::start(), Issuer::p256("one"));
    let scheme = "[schemes.own]\nheader = 'X-Assertion'\nalgorithm = 'jwt'\nclaims.role = 'hooks'";
    let guard = with_file(&hermes, &format!("scheme = 'own'\n{PINS}\n{scheme}"), jwks(&[&issuer]));
    let with_role =
        |role| Hook::unsigned("r", "{}").with("X-Assertion", issuer.token(&claims(json!({"role": role}))));
    guard.send(&with_role("guest")).is(401, "bad_signature");
    guard.send(&with_role("hooks")).is(202, "accepted");
}

#[test]
fn check_refuses_a_route_that_would_take_anyones_token() {
    let guard = Guard::new(&Mock::stopped(), "");
    let keys = "keys.url = 'https://login.example.com/jwks'";
    for (route, cause) in [
        (format!("scheme = 'oidc'\naudience = 'a'\nsubject = 's'\n{keys}"), "`issuer` is missing"),
        (format!("scheme = 'oidc'\n{PINS}"), "`keys` is missing"),
        (format!("scheme = 'oidc'\n{PINS}\nkeys.url = 'http://login.example.com/jwks'"), "https://"),
        ("scheme = 'google-pubsub'\nsubject = 's'".into(), "`audience` is missing"),
        ("scheme = 'github-actions'\naudience = 'a'".into(), "`subject` is missing"),
        ("scheme = 'github-actions'\naudience = 'a'\nsubject = []".into(), "an empty list"),
        ("scheme = 'github-actions'\naudience = 'a'\nsubject = 'repo:*'".into(), "no wildcard"),
        (
            "scheme = 'github-actions'\naudience = 'a'\nsubject = 'a'\nsubject_claim = 'aud'".into(),
            "anyone can get",
        ),
        ("scheme = 'bearer'\naudience = 'a'".into(), "is only for a scheme with a JWT"),
        ("scheme = 'aws-sns'\nverify_token.value = 't'".into(), "`topic` is missing"),
        ("scheme = 'aws-sns'\ntopic = 'arn:aws:sns:eu-west-1:1:t'".into(), "needs SNS's certificate"),
        ("scheme = 'aws-sns'\ntopic = 'arn:aws:sns:evil.example/:1:t'".into(), "the topic's ARN"),
    ] {
        guard.configure(&format!("[routes.r]\n{route}"));
        guard.cli("check").exits(78).says(cause);
    }
    guard.configure_verbatim("[routes.r]\nscheme = 'github-actions'\naudience = 'a'\nsubject = 's'");
    guard.cli("check").exits(78).says("`hermes_secret` is missing");
}

#[test]
fn check_warns_of_two_routes_that_one_token_opens() {
    let defaults = "defaults = { scheme = 'github-actions', audience = 'guard', subject = 's' }";
    let guard = Guard::new(
        &Mock::stopped(),
        &format!("{defaults}\nroutes = {{ a = {{}}, b = {{}}, c.audience = 'c' }}"),
    );
    let output = guard.cli("check").exits(0).says("routes.b: shares an audience with the route a");
    assert_eq!(output.text().matches("shares").count(), 1);
}

#[test]
fn the_history_names_a_jwt_that_comes_to_a_route_with_a_secret() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes.r.scheme = 'auto'");
    guard.send(&good(&Issuer::p256("one"))).is(401, "bad_signature");
    guard.cli("history").says("it carries a JWT");
}
