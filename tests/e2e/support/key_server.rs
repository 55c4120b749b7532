//! An HTTPS server that publishes keys, and notes what it is asked for.

use std::collections::HashMap;
use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Authority, Guard, Message};

pub struct KeyServer {
    pub url: String,
    root: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By path: the status line and headers, and the body.
    answers: HashMap<String, (String, String)>,
    targets: Vec<String>,
    is_down: bool,
    is_dropped: bool,
}

impl KeyServer {
    pub fn start() -> Self {
        let (authority, listener) = (Authority::generate(), TcpListener::bind("127.0.0.1:0").unwrap());
        let chain = vec![CertificateDer::from_pem_slice(authority.cert.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(authority.key.as_bytes()).unwrap();
        let tls = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = Arc::new(tls.with_single_cert(chain, key).unwrap());
        let server = Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            root: authority.root,
            state: Arc::default(),
        };
        let state = server.state.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !state.lock().is_dropped) {
                if !state.lock().is_down {
                    let _ =
                        answer(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket), &state);
                }
            }
        });
        server
    }

    /// Has `guard` take this server's authority for its only root.
    pub fn trusted_by(&self, guard: Guard) -> Guard {
        guard.write("roots.pem", &self.root);
        guard.env("SSL_CERT_FILE", "roots.pem").env("SSL_CERT_DIR", "missing")
    }

    pub fn publish(&self, path: &str, body: impl ToString) {
        self.answer(path, "200 OK", body);
    }

    pub fn answer(&self, path: &str, status: &str, body: impl ToString) {
        self.state.lock().answers.insert(path.into(), (status.into(), body.to_string()));
    }

    /// While it is down, it hangs up on everyone.
    pub fn set_down(&self, is_down: bool) {
        self.state.lock().is_down = is_down;
    }

    /// The path and query of each request so far.
    pub fn targets(&self) -> Vec<String> {
        self.state.lock().targets.clone()
    }
}

fn answer(stream: StreamOwned<ServerConnection, TcpStream>, state: &Mutex<State>) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let target = Message::read(&mut stream)?.line.split(' ').nth(1).unwrap().to_owned();
    let found = state.lock().answers.get(target.split('?').next().unwrap()).cloned();
    state.lock().targets.push(target);
    let (status, body) = found.unwrap_or(("404 Not Found".into(), String::new()));
    let length = body.len();
    write!(
        stream.get_mut(),
        "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    )?;
    stream.get_mut().flush()
}

impl Drop for KeyServer {
    fn drop(&mut self) {
        self.state.lock().is_dropped = true;
        let _ = TcpStream::connect(self.url.trim_start_matches("https://"));
    }
}
