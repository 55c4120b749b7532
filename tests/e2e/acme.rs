//! Automatic certificates, from a real `pebble`.

use std::process::{Command, Stdio};

use crate::support::*;

/// An authority that issues certificates for `lifetime` seconds, and looks for challenges on `port`.
struct Pebble {
    _process: Process,
    _directory: Port,
    management: Port,
}

impl Pebble {
    fn start(guard: &Guard, port: &Port, lifetime: u32) -> Self {
        let (directory, management, own) = (Port::reserve(), Port::reserve(), Authority::generate());
        let config = json!({"pebble": {
            "listenAddress": directory.address,
            "managementListenAddress": management.address,
            "certificate": "pebble/cert.pem",
            "privateKey": "pebble/key.pem",
            "tlsPort": port.address.port(),
            "certificateValidityPeriod": lifetime,
        }});
        for (name, text) in [
            ("config.json", config.to_string()),
            ("cert.pem", own.cert),
            ("key.pem", own.key),
            ("root.pem", own.root),
        ] {
            guard.write(&format!("pebble/{name}"), text);
        }
        let mut command = Command::new("pebble");
        command
            .args(["-config", "pebble/config.json"])
            .current_dir(guard.path(""))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let process =
            Process::spawn(command.env("PEBBLE_VA_NOSLEEP", "1").env("PEBBLE_WFE_NONCEREJECT", "0"));
        eventually("pebble to listen", || directory.is_open() && management.is_open());

        let acme = format!(
            "domains = ['localhost'], directory = 'https://{}/dir', ca_file = 'pebble/root.pem'",
            directory.address
        );
        guard.configure(&format!("listen.tls = {{ acme = {{ {acme} }} }}\n[routes.r]"));
        Self { _process: process, _directory: directory, management }
    }

    /// Has the test's clients trust the root that it issues from, and no other.
    fn trust(&self, guard: &Guard) {
        let own = reqwest::Certificate::from_pem(guard.read("pebble/root.pem").as_bytes()).unwrap();
        let client = guard.client_builder().tls_certs_only([own]).build().unwrap();
        guard.write(
            "root.crt",
            Answer::to(client.get(format!("https://{}/roots/0", self.management.address))).unwrap().text,
        );
    }
}

fn expiry(guard: &Guard) -> f64 {
    guard.metric("certificate_expiry_timestamp_seconds").unwrap()
}

#[test]
fn a_certificate_is_issued_served_and_kept() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "");
    let pebble = Pebble::start(&guard, &guard.public, 90 * 86_400);
    pebble.trust(&guard);
    guard.run();
    guard.await_log(&["certificate issued", "localhost"]);
    guard.connect().write(v2("r", event(1)).bytes()).answer().is(202, "accepted");
    guard.cli("status").exits(0).says("acme, expires");

    guard.stop();
    drop(pebble);
    guard.run();
    guard.connect().write(v2("r", event(2)).bytes()).answer().is(202, "accepted");
}

#[test]
fn a_certificate_is_renewed_and_swapped_in_without_a_restart() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "");
    let pebble = Pebble::start(&guard, &guard.public, 15);
    pebble.trust(&guard);
    guard.run();
    let first = wait_for("a certificate", || Some(expiry(&guard)).filter(|&expiry| expiry > 0.0));
    eventually("the first to have expired, and another to be live", || {
        now() as f64 > first && expiry(&guard) > now() as f64 + 3.0
    });
    guard.connect().write(v2("r", event(1)).bytes()).answer().is(202, "accepted");
}

#[test]
fn a_challenge_that_goes_elsewhere_is_reported_while_a_stand_in_is_served() {
    let hermes = Mock::start();
    let (guard, elsewhere) = (Guard::new(&hermes, ""), Port::reserve());
    let _pebble = Pebble::start(&guard, &elsewhere, 86_400);
    guard.run();
    guard.await_log(&["cannot get a certificate", "port 443 must lead to this guard"]);
    guard.send(&v2("r", event(1))).is(202, "accepted");
    assert_eq!(expiry(&guard), 0.0);
    guard.cli("status").exits(0).says("NOT ISSUED");
    guard.cli("doctor").exits(1).says("ACME has issued no certificate yet");
}
