//! `init --behind` and `--public-url`.

use super::{bare, subscribe};
use crate::support::*;

fn listen(guard: &Guard) -> toml::Table {
    guard.read("guard.toml").parse::<toml::Table>().unwrap()["listen"].as_table().unwrap().clone()
}

#[test]
fn behind_a_tunnel_the_senders_own_address_is_judged_and_the_api_is_not_published() {
    let (hermes, api) = (Mock::start(), Port::reserve());
    let guard = bare(&hermes);
    subscribe(&guard, json!({"ci": {"secret": HERMES_SECRET}}));
    let said = guard.cli("init --behind proxy --public-url https://Example.com/hooks/").exits(0);
    said.says("https://example.com/hooks/webhooks/ci ");
    let text = (guard.read("guard.toml").replace("127.0.0.1:8443", &guard.address().to_string()))
        .replace("127.0.0.1:9642", &api.address.to_string())
        .replace("webhook_url = \"http://127.0.0.1:8644\"", &{
            let (webhook, api) = (hermes.webhook_url(), hermes.api_url());
            format!("webhook_url = '{webhook}'\napi_url = '{api}'\napi_key.value = '{API_KEY}'\nstartup_wait = '0s'")
        })
        .replace("[routes.ci]", "[routes.ci]\nallow_from = ['192.0.2.0/24']");
    let more = format!("[admin]\naddress = '{}'\n[clients.c]\nkey.value = '{SECRET}'", guard.admin.address);
    guard.write("guard.toml", format!("{text}\n{more}"));
    guard.cli("check").exits(0).says("0 warnings");
    guard.run();

    let outcome = |prefix: &str, forwarded_for: &str, n| {
        let hook = Sender::new("hermes-v2").secret(HERMES_SECRET).sign("ci", event(n));
        let bytes = hook.with("X-Forwarded-For", forwarded_for).bytes();
        let request = [format!("POST {prefix}").as_bytes(), &bytes["POST ".len()..]].concat();
        guard.connect().write(request).answer().word()
    };
    assert_eq!(outcome("/hooks", "198.51.100.1, 192.0.2.7", 1), "accepted");
    assert_eq!(outcome("", "192.0.2.7", 2), "accepted");
    assert_eq!(outcome("/hooks", "192.0.2.7, 198.51.100.1", 3), "forbidden");

    let models = "GET /v1/models HTTP/1.1\r\nHost: x\r\n\r\n";
    assert_eq!(guard.connect().write(models).answer().status, 404);
    assert_eq!(Wire::plain(api.address).write(models).answer().status, 401);
}

#[test]
fn each_tunnels_side_is_printed_for_the_url() {
    for (tunnel, url, printed) in [
        (
            "cloudflare",
            "hooks.example.com",
            "hostname: hooks.example.com\n      service: http://127.0.0.1:8443",
        ),
        ("Cloudflare", "example.com/v1.0", "path: ^/v1\\.0/\n"),
        ("cloudflare", "a-b.trycloudflare.com", "cloudflared tunnel --url http://127.0.0.1:8443"),
        ("tailscale", "box.tail1.ts.net", "tailscale funnel --bg http://127.0.0.1:8443"),
        ("tailscale", "box.tail1.ts.net:10000/h", "--bg --https=10000 --set-path=/h http://127.0.0.1:8443"),
        ("ngrok", "a.ngrok.app/h", "ngrok http 127.0.0.1:8443 --url https://a.ngrok.app"),
        ("proxy", "example.com/a/b", "location /a/b/ {"),
    ] {
        let guard = bare(&Mock::stopped());
        let line = format!("init --json --behind {tunnel} --public-url https://{url}");
        let report = guard.cli(&line).exits(0).json();
        assert_has(report["tunnel"].as_str().unwrap(), printed);
        assert_eq!(report["routes"][0]["url"], format!("https://{url}/webhooks/example"));
    }
}

#[test]
fn a_public_url_alone_keeps_the_guards_own_tls() {
    let guard = bare(&Mock::stopped());
    let said = guard.cli("init --public-url https://home.example.com:4443/in").exits(0);
    said.says("https://home.example.com:4443/in/webhooks/example");
    let expected = toml::toml! {
        address = "0.0.0.0:8443"
        tls = "self-signed"
        public_url = "https://home.example.com:4443/in"
        path_prefix = "/in"
    };
    assert_eq!(listen(&guard), expected);
}

#[test]
fn flags_that_cannot_work_together_write_nothing() {
    let guard = bare(&Mock::stopped());
    for (flags, status, cause) in [
        ("--behind ngrok", 2, "--public-url"),
        ("--behind proxy --public-url https://a.example --domain a.example", 2, "cannot be used with"),
        ("--public-url a.example", 2, "https://"),
        ("--public-url https://a.example/webhooks/ci", 2, "leave out /webhooks"),
        ("--public-url https://a.example/a;b", 2, "in its path"),
        ("--public-url http://a.example", 1, "add --behind proxy"),
        ("--public-url https://b.example --domain a.example", 1, "another host"),
        ("--behind cloudflare --public-url http://a.example", 1, "https://"),
        ("--behind tailscale --public-url https://a.example", 1, "ts.net"),
        ("--behind tailscale --public-url https://a.b.ts.net:444", 1, "443, 8443 and 10000"),
        ("--behind ngrok --public-url https://a.ngrok.app:8443", 1, "only port 443"),
    ] {
        guard.cli(&format!("init {flags}")).exits(status).says(cause);
        assert!(!guard.path("guard.toml").exists());
    }
}
