//! Requests shaped like GitHub's. No two have the same body or delivery ID.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hmac::{Hmac, KeyInit, Mac};
use memchr::memmem;
use serde_json::json;
use sha2::{Digest, Sha256};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

const AUTHENTIC: &str = r#"{"action":"opened""#;
const FORGED: &str = r#"{"action":"forged""#;
/// A body ends in 32 digits of its own, and then this.
const END: &str = r#""}"#;

static SERIAL: AtomicU64 = AtomicU64::new(0);

pub fn route(number: usize) -> String {
    format!("r{number}")
}

pub fn secret(route: usize) -> String {
    format!("the-secret-of-route-{route:04}")
}

/// By what the body says of itself, so that the sink need not verify anything.
pub fn is_authentic(body: &[u8]) -> bool {
    body.starts_with(AUTHENTIC.as_bytes())
}

/// A request that is changed in place for each use. Only the end of its body differs, so signing
/// it takes the same short time whatever its size.
#[derive(Clone)]
pub struct Event {
    bytes: Vec<u8>,
    body_at: usize,
    id_at: usize,
    signature_at: usize,
    /// The HMAC's state after the part of the body that never changes. A forgery has none.
    mac: Option<Hmac<Sha256>>,
}

impl Event {
    pub fn authentic(route: usize, size: usize) -> Self {
        let start = body_start(AUTHENTIC, size);
        let mac = Hmac::new_from_slice(secret(route).as_bytes()).expect("HMAC takes any key");
        Self::new(route, &start, Some(mac.chain_update(&start)))
    }

    /// Its signature is well formed, so it can be refused only once all of it has been hashed.
    pub fn forged(size: usize) -> Self {
        Self::new(0, &body_start(FORGED, size), None)
    }

    fn new(number: usize, start: &str, mac: Option<Hmac<Sha256>>) -> Self {
        let body = format!("{start}{:032}{END}", 0);
        let request = format!(
            "POST /webhooks/{} HTTP/1.1\r\n\
             Host: localhost\r\n\
             User-Agent: GitHub-Hookshot/0a1b2c3\r\n\
             Accept: */*\r\n\
             Content-Type: application/json\r\n\
             X-GitHub-Event: pull_request\r\n\
             X-GitHub-Hook-ID: 512345678\r\n\
             X-GitHub-Delivery: {:032}\r\n\
             X-Hub-Signature-256: sha256={:064}\r\n\
             Content-Length: {}\r\n\r\n{body}",
            route(number),
            0,
            0,
            body.len(),
        );
        let after =
            |text: &str| memmem::find(request.as_bytes(), text.as_bytes()).expect("it is above") + text.len();
        Self {
            body_at: after("\r\n\r\n"),
            id_at: after("Delivery: "),
            signature_at: after("sha256="),
            bytes: request.into(),
            mac,
        }
    }

    pub fn head(&self) -> &[u8] {
        &self.bytes[..self.body_at]
    }

    /// The whole request, as a new event.
    pub fn fresh(&mut self) -> &[u8] {
        // Scattered like real IDs, since ones in order would flatter an index.
        let id = hex::encode(&Sha256::digest(SERIAL.fetch_add(1, Relaxed).to_be_bytes())[..16]);
        let end_at = self.bytes.len() - END.len() - id.len();
        for at in [self.id_at, end_at] {
            self.bytes[at..at + id.len()].copy_from_slice(id.as_bytes());
        }
        if let Some(mac) = self.mac.clone() {
            let signature = mac.chain_update(&self.bytes[end_at..]).finalize().into_bytes();
            hex::encode_to_slice(signature, &mut self.bytes[self.signature_at..][..64]).expect("it fits");
        }
        &self.bytes
    }
}

/// All but the end of `size` bytes of JSON with many short fields, as costly to parse as a real payload.
fn body_start(opening: &str, size: usize) -> String {
    let mut body = format!(r#"{opening},"number":1347,"commits":["#);
    let room = size - r#"],"note":"","nonce":""#.len() - 32 - END.len();
    for n in 0.. {
        let sha = hex::encode(&Sha256::digest(format!("{n}"))[..20]);
        let commit = json!({
            "id": sha,
            "distinct": true,
            "message": "Retry a failed upload\n\nThe \"size\" field may be absent.",
            "timestamp": "2026-01-15T09:30:00Z",
            "url": format!("https://git.example.com/acme/widgets/commit/{sha}"),
            "author": { "login": "build-bot", "id": 583_231 + n, "site_admin": false, "email": null },
            "modified": ["src/upload.rs", "README.md"],
        });
        let item = format!("{}{commit}", if n == 0 { "" } else { "," });
        if body.len() + item.len() > room {
            break;
        }
        body += &item;
    }
    format!(r#"{body}],"note":"{}","nonce":""#, "x".repeat(room - body.len()))
}
