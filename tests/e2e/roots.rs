//! Root certificates, as `SSL_CERT_FILE` and `SSL_CERT_DIR` name them.

use crate::support::*;

fn with_roots(guard: Guard, file: &str, dir: &str) -> Guard {
    guard.write("empty", "");
    guard.write("garbage", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n-----BEGIN \0");
    guard.write("body.json", event(1));
    guard.env("SSL_CERT_FILE", file).env("SSL_CERT_DIR", dir)
}

#[test]
fn a_guard_and_its_commands_work_without_roots_that_they_do_not_need() {
    for (file, dir) in [("missing", "missing"), ("empty", "empty"), ("garbage", "."), ("", "")] {
        let hermes = Mock::start();
        let guard = with_roots(Guard::new(&hermes, "listen.tls = 'self-signed'\n[routes.r]"), file, dir);
        guard.run();
        guard.cli("health").exits(0);
        guard.cli("send r --body body.json").exits(0);
        assert_eq!(hermes.await_runs(1), [1]);
    }
}

#[test]
fn missing_roots_are_named_where_they_are_needed_and_used_once_they_are_there() {
    // Another guard stands in for a proxy with TLS in front of Hermes.
    let (hermes, authority) = (Mock::start(), Authority::generate());
    let proxy = Guard::new(
        &hermes,
        &format!("listen.tls = {{ cert = 'cert', key = 'key' }}\nroutes.r.secret.value = '{HERMES_SECRET}'"),
    );
    proxy.write("cert", &authority.cert);
    proxy.write("key", &authority.key);
    proxy.run();
    let url = format!("https://{}", proxy.address());
    let config = format!("hermes = {{ webhook_url = '{url}', allow_remote = true }}\n[routes.r]");
    let guard = with_roots(Guard::new(&hermes, &config), "roots.pem", "missing");
    guard.run();

    guard.await_log(&["no root certificate", "SSL_CERT_FILE=roots.pem"]);
    guard.send(&v2("r", event(1))).is(503, "hermes_unavailable");
    // The proxy again, at an address that the command does not take for this machine's own.
    let elsewhere = format!("https://0.0.0.0:{}", proxy.public.number());
    guard.cli(&format!("send r --body body.json --url {elsewhere}")).exits(1).says("SSL_CERT_FILE=roots.pem");

    guard.write("roots.pem", &authority.root);
    guard.send(&v2("r", event(1))).is(202, "accepted");
}
