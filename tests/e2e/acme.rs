//! Automatic certificates, from a real `pebble`.

use std::fs;
use std::io::{BufReader, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::support::*;

const DAYS_90: u32 = 90 * 86_400;
/// The authority refuses it outright, so it is never looked up.
const BLOCKED: &str = "blocked.example";

/// An authority that issues certificates for `lifetime` seconds, and looks for challenges on `port`.
/// With no port it checks none.
struct Pebble {
    _process: Process,
    directory: Port,
    management: Port,
}

impl Pebble {
    fn start(guard: &Guard, port: Option<&Port>, lifetime: u32) -> Self {
        let (directory, management, own) = (Port::reserve(), Port::reserve(), Authority::generate());
        let config = json!({"pebble": {
            "listenAddress": directory.address,
            "managementListenAddress": management.address,
            "certificate": "pebble/cert.pem",
            "privateKey": "pebble/key.pem",
            "tlsPort": port.unwrap_or(&guard.public).address.port(),
            "domainBlocklist": [BLOCKED],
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
        command.env("PEBBLE_VA_ALWAYS_VALID", if port.is_none() { "1" } else { "0" });
        let process =
            Process::spawn(command.env("PEBBLE_VA_NOSLEEP", "1").env("PEBBLE_WFE_NONCEREJECT", "0"));
        eventually("pebble to listen", || directory.is_open() && management.is_open());

        configure(guard, directory.address, &["localhost"]);
        Self { _process: process, directory, management }
    }

    fn get(guard: &Guard, address: SocketAddr, path: &str) -> Answer {
        let own = reqwest::Certificate::from_pem(guard.read("pebble/root.pem").as_bytes()).unwrap();
        let client = guard.client_builder().tls_certs_only([own]).build().unwrap();
        Answer::to(client.get(format!("https://{address}{path}"))).unwrap()
    }

    /// Has the test's clients trust the root that it issues from, and no other.
    fn trust(&self, guard: &Guard) {
        guard.write("root.crt", Self::get(guard, self.management.address, "/roots/0").text);
    }
}

/// Debian's pebble has no renewal information. This serves its directory with that added.
struct RenewalInfo {
    port: Port,
    /// The certificates that it has been asked about.
    asked: Arc<Mutex<Vec<String>>>,
}

impl RenewalInfo {
    /// `window` is given a certificate's place in the order of asking, and says in how many seconds to
    /// renew it.
    fn start(guard: &Guard, pebble: &Pebble, window: impl Fn(usize) -> i64 + Send + 'static) -> Self {
        let this = Self { port: Port::reserve(), asked: Arc::default() };
        let mut directory = Pebble::get(guard, pebble.directory.address, "/dir").json();
        directory["renewalInfo"] = format!("https://{}/ari", this.port.address).into();
        let chain = vec![CertificateDer::from_pem_file(guard.path("pebble/cert.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(guard.path("pebble/key.pem")).unwrap();
        let tls =
            rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = Arc::new(tls.with_single_cert(chain, key).unwrap());

        let (listener, asked) = (this.port.listen(), this.asked.clone());
        let answer = move |path: &str| {
            let Some(id) = path.strip_prefix("/ari/") else { return directory.to_string() };
            let mut asked = asked.lock();
            if asked.last().is_none_or(|last| last != id) {
                asked.push(id.into());
            }
            let at =
                |after: i64| jiff::Timestamp::from_second(now() + window(asked.len() - 1) + after).unwrap();
            json!({"suggestedWindow": {"start": at(0), "end": at(1)}}).to_string()
        };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let mut stream =
                    rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), socket);
                let Ok(request) = Message::read(&mut BufReader::new(&mut stream)) else { continue };
                let body = answer(request.line.split(' ').nth(1).unwrap());
                let head = "HTTP/1.1 200 OK\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length";
                let _ = write!(stream, "{head}: {}\r\n\r\n{body}", body.len());
            }
        });
        configure(guard, this.port.address, &["localhost"]);
        this
    }
}

fn configure(guard: &Guard, directory: SocketAddr, domains: &[&str]) {
    let acme =
        format!("domains = {domains:?}, directory = 'https://{directory}/dir', ca_file = 'pebble/root.pem'");
    guard.configure(&format!("listen.tls = {{ acme = {{ {acme} }} }}\n[routes.r]"));
}

fn issued(guard: &Guard) -> usize {
    guard.log().matches("certificate issued").count()
}

/// The one file in `state_dir` whose name begins so.
fn file(guard: &Guard, prefix: &str) -> PathBuf {
    let entries = fs::read_dir(guard.path("state")).unwrap().flatten();
    let found = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let [entry] = <[_; 1]>::try_from(Vec::from_iter(found)).unwrap();
    entry.path()
}

/// A client that trusts only the authority gets through.
#[track_caller]
fn assert_trusted(guard: &Guard) {
    guard.connect().write(v2("r", event(fastrand::usize(..1 << 30))).bytes()).answer().is(202, "accepted");
}

fn expiry(guard: &Guard) -> f64 {
    guard.metric("certificate_expiry_timestamp_seconds").unwrap()
}

#[test]
fn a_certificate_is_issued_served_and_kept() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "");
    let pebble = Pebble::start(&guard, Some(&guard.public), DAYS_90);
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
    let pebble = Pebble::start(&guard, Some(&guard.public), 15);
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
    let _pebble = Pebble::start(&guard, Some(&elsewhere), 86_400);
    guard.run();
    guard.await_log(&["cannot get a certificate", "port 443 must lead to this guard"]);
    guard.send(&v2("r", event(1))).is(202, "accepted");
    assert_eq!(expiry(&guard), 0.0);
    guard.cli("status").exits(0).says("NOT ISSUED").says("the last order FAILED: the challenge failed");
    guard.cli("doctor").exits(1).says("ACME has issued no certificate yet");
}

#[test]
fn a_name_that_cannot_be_issued_leaves_the_good_certificate_in_place() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "");
    let pebble = Pebble::start(&guard, Some(&guard.public), DAYS_90);
    pebble.trust(&guard);
    guard.run();
    guard.await_log(&["certificate issued"]);
    let start = guard.metric("certificate_start_timestamp_seconds").unwrap();
    assert!((expiry(&guard) - start - f64::from(DAYS_90)).abs() <= 1.0);

    configure(&guard, pebble.directory.address, &[BLOCKED, "localhost"]);
    guard.await_metric("acme_order_failing", 1);
    assert_trusted(&guard);
    guard.stop();
    // A file need not name its authority.
    let file = file(&guard, "acme-certificate-");
    fs::write(&file, fs::read_to_string(&file).unwrap().split_once('\n').unwrap().1).unwrap();
    guard.run();
    assert_trusted(&guard);
    guard.await_metric("acme_order_failing", 1);
    guard.cli("status").exits(0).says("acme, expires").says("the last order FAILED").says(BLOCKED);
    guard.cli("doctor").exits(1).says("the certificate is not good for blocked.example");

    configure(&guard, pebble.directory.address, &["localhost"]);
    guard.await_metric("acme_order_failing", 0);
    assert_eq!(issued(&guard), 1);
}

#[test]
fn the_good_names_are_renewed_while_another_cannot_be_issued() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "");
    let pebble = Pebble::start(&guard, Some(&guard.public), 12);
    pebble.trust(&guard);
    guard.run();
    guard.await_log(&["certificate issued"]);
    configure(&guard, pebble.directory.address, &["localhost", BLOCKED]);
    guard.await_metric("acme_order_failing", 1);
    let failing_since = expiry(&guard);
    eventually("a renewal", || expiry(&guard) > failing_since);
    assert_trusted(&guard);
    assert_eq!(guard.metric("acme_order_failing"), Some(1.0));
}

#[test]
fn reordering_or_removing_names_orders_nothing_but_another_authority_does() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "");
    let pebble = Pebble::start(&guard, None, DAYS_90);
    pebble.trust(&guard);
    configure(&guard, pebble.directory.address, &["b.example", "localhost", "a.example"]);
    guard.run();
    guard.await_log(&["certificate issued"]);
    for domains in [&["localhost", "a.example", "b.example"][..], &["localhost"]] {
        guard.stop();
        configure(&guard, pebble.directory.address, domains);
        guard.run();
        assert_trusted(&guard);
        // An order would be made at once, and take less than this.
        let_pass(2.0);
        assert_eq!(issued(&guard), 1);
    }
    let other = Pebble::start(&guard, None, DAYS_90);
    eventually("the other authority's certificate", || issued(&guard) == 2);
    other.trust(&guard);
    assert_trusted(&guard);
}

#[test]
fn what_cannot_be_written_is_used_from_memory_and_written_later() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "");
    let pebble = Pebble::start(&guard, Some(&guard.public), DAYS_90);
    pebble.trust(&guard);
    guard.run();
    guard.await_log(&["certificate issued"]);
    guard.stop();
    // A folder in a file's place stops even root.
    let files = ["acme-account-", "acme-certificate-"].map(|prefix| file(&guard, prefix));
    for file in &files {
        fs::remove_file(file).unwrap();
        fs::create_dir(file).unwrap();
    }
    guard.run();
    eventually("a second certificate", || issued(&guard) == 2);
    guard.cli("reload").exits(0);
    assert_trusted(&guard);
    assert_eq!(guard.metric("acme_unsaved_files"), Some(2.0));
    guard.cli("status").exits(0).says("NOT SAVED");

    files.iter().for_each(|file| fs::remove_dir(file).unwrap());
    guard.await_metric("acme_unsaved_files", 0);
    guard.stop();
    drop(pebble);
    guard.run();
    assert_trusted(&guard);
    assert_eq!((issued(&guard), guard.log().matches("cannot save").count()), (2, 2));
}

#[test]
fn a_certificate_is_renewed_early_once_its_authority_says_so() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "");
    let pebble = Pebble::start(&guard, Some(&guard.public), DAYS_90);
    pebble.trust(&guard);
    let recalled = Arc::new(Mutex::new(false));
    let is_recalled = recalled.clone();
    let info = RenewalInfo::start(
        &guard,
        &pebble,
        move |n| if n == 0 && *is_recalled.lock() { -60 } else { 86_400 },
    );
    guard.run();
    guard.await_log(&["certificate renewal scheduled"]);
    let leaf = CertificateDer::from_pem_file(file(&guard, "acme-certificate-")).unwrap();
    let serial =
        BASE64_URL_SAFE_NO_PAD.encode(x509_parser::parse_x509_certificate(&leaf).unwrap().1.raw_serial());
    assert_eq!((info.asked.lock()[0].split_once('.').unwrap().1, issued(&guard)), (&*serial, 1));

    *recalled.lock() = true;
    eventually("a question about the next certificate", || info.asked.lock().len() == 2);
    assert_trusted(&guard);
    assert_eq!(issued(&guard), 2);
}

#[test]
fn an_authority_that_always_says_now_causes_no_run_of_orders() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "");
    let pebble = Pebble::start(&guard, Some(&guard.public), DAYS_90);
    let _info = RenewalInfo::start(&guard, &pebble, |_| -60);
    guard.run();
    guard.await_log(&["certificate renewal scheduled"]);
    let_pass(3.0);
    assert_eq!(issued(&guard), 1);
}

#[test]
fn the_challenge_is_met_though_peers_are_asked_for_a_certificate() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "");
    let pebble = Pebble::start(&guard, Some(&guard.public), DAYS_90);
    pebble.trust(&guard);
    guard.configure(&format!("{}\n[routes.mutual]\nclient_ca = 'root.crt'", guard.read("guard.toml")));
    guard.run();
    guard.await_log(&["certificate issued", "localhost"]);
    assert_trusted(&guard);
    guard.connect().write(v2("mutual", event(1)).bytes()).answer().is(401, "bad_certificate");
}
