//! Requests, answers, and a connection on which a test writes the bytes itself.

use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use reqwest::blocking::{Client, ClientBuilder, RequestBuilder};
use serde_json::Value;

use super::{DEADLINE, tls};

/// A webhook request. Each method returns a changed copy, and none signs it again.
#[derive(Clone, Debug)]
pub struct Hook {
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Hook {
    pub fn unsigned(route: &str, body: impl AsRef<[u8]>) -> Self {
        Self {
            path: format!("/webhooks/{route}"),
            headers: vec![("Content-Type".into(), "application/json".into())],
            body: body.as_ref().into(),
        }
    }

    /// Sets `X-Request-ID`.
    pub fn id(&self, id: &str) -> Self {
        self.with("X-Request-ID", id)
    }

    /// Sets a header, in place of any of that name.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        self.without(name).and(name, value)
    }

    /// Adds a header, after any of that name.
    pub fn and(&self, name: &str, value: impl ToString) -> Self {
        let mut hook = self.clone();
        hook.headers.push((name.into(), value.to_string()));
        hook
    }

    pub fn without(&self, name: &str) -> Self {
        let mut hook = self.clone();
        hook.headers.retain(|(n, _)| !n.eq_ignore_ascii_case(name));
        hook
    }

    pub fn with_body(&self, body: impl AsRef<[u8]>) -> Self {
        let mut hook = self.clone();
        hook.body = body.as_ref().into();
        hook
    }

    pub fn with_path(&self, path: &str) -> Self {
        let mut hook = self.clone();
        hook.path = path.into();
        hook
    }

    /// Labels the body as a form.
    pub fn form(&self) -> Self {
        self.with("Content-Type", "application/x-www-form-urlencoded")
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        find(&self.headers, name).expect("no such header")
    }

    /// The HTTP/1.1 header, which says nothing of the body's framing unless the test has.
    pub fn head(&self) -> Vec<u8> {
        let mut head = format!("POST {} HTTP/1.1\r\nHost: localhost\r\n", self.path);
        for (name, value) in &self.headers {
            head += &format!("{name}: {value}\r\n");
        }
        (head + "\r\n").into_bytes()
    }

    /// Sets `Content-Length` to the body's.
    pub fn sized(&self) -> Self {
        self.with("Content-Length", self.body.len())
    }

    /// The whole request in HTTP/1.1, with a length.
    pub fn bytes(&self) -> Vec<u8> {
        [self.sized().head(), self.body.clone()].concat()
    }

    /// The whole request in HTTP/1.1, in chunks of `size`.
    pub fn chunked(&self, size: usize) -> Vec<u8> {
        let mut bytes = self.with("Transfer-Encoding", "chunked").head();
        for chunk in self.body.chunks(size).chain([&[][..]]) {
            bytes.extend(format!("{:x}\r\n", chunk.len()).bytes());
            bytes.extend(chunk);
            bytes.extend(b"\r\n");
        }
        bytes
    }

    /// The request, ready for `client` to send to the server at `base`.
    pub fn request(&self, client: &Client, base: &str) -> RequestBuilder {
        let mut request = client.post(format!("{base}{}", self.path));
        for (name, value) in &self.headers {
            request = request.header(name, value.as_bytes());
        }
        request.body(self.body.clone())
    }
}

/// A response.
#[derive(Clone)]
pub struct Answer {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub text: String,
}

impl Answer {
    pub fn to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send()?;
        let headers = response.headers().iter();
        Ok(Self {
            status: response.status().as_u16(),
            headers: headers
                .map(|(n, v)| (n.to_string(), String::from_utf8_lossy(v.as_bytes()).into()))
                .collect(),
            text: response.text()?,
        })
    }

    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    /// The body's `status`, or for an error its `reason`.
    pub fn word(&self) -> String {
        let json = self.json();
        let word = json["status"].as_str().or(json["reason"].as_str());
        word.unwrap_or_default().into()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Asserts the status and the word, and that a 429 or 503 says when to try again.
    #[track_caller]
    pub fn is(&self, status: u16, word: &str) -> &Self {
        assert_eq!((self.status, &*self.word()), (status, word), "{self:?}");
        if matches!(status, 429 | 503) {
            assert!(self.retry_after() >= 1, "{self:?}");
        }
        self
    }

    #[track_caller]
    pub fn retry_after(&self) -> u32 {
        let seconds = self.header("Retry-After").expect("no Retry-After");
        seconds.parse().unwrap()
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.status, self.text)
    }
}

/// A client that trusts only `root`, and keeps no connection, so it outlasts a server's restart.
pub fn client(root: Option<&str>) -> ClientBuilder {
    tls::install_provider();
    let root = root.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).unwrap());
    Client::builder().no_proxy().tls_certs_only(root).pool_max_idle_per_host(0).timeout(DEADLINE)
}

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

/// One connection, plain or TLS.
pub struct Wire(BufReader<Box<dyn Stream>>);

impl Wire {
    pub fn plain(address: SocketAddr) -> Self {
        Self(BufReader::new(Box::new(connect(address))))
    }

    pub fn tls(address: SocketAddr, config: Arc<rustls::ClientConfig>) -> Self {
        let session = rustls::ClientConnection::new(config, "localhost".try_into().unwrap());
        let stream = rustls::StreamOwned::new(session.unwrap(), connect(address));
        Self(BufReader::new(Box::new(stream)))
    }

    pub fn try_write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())?;
        self.0.get_mut().flush()
    }

    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.try_write(bytes).expect("the write was cut off");
        self
    }

    /// The next response, an interim one included.
    #[track_caller]
    pub fn answer(&mut self) -> Answer {
        self.try_answer().expect("closed without an answer")
    }

    /// The next response, or `None` once the peer has closed the connection.
    #[track_caller]
    pub fn try_answer(&mut self) -> Option<Answer> {
        match Message::read(&mut self.0) {
            Ok(message) => Some(Answer {
                status: message.line.split(' ').nth(1).unwrap().parse().unwrap(),
                headers: message.headers,
                text: String::from_utf8_lossy(&message.body).into(),
            }),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                panic!("the connection is still open and silent")
            }
            Err(_) => None,
        }
    }

    /// Waits for the peer to close the connection, whatever it answers first.
    #[track_caller]
    pub fn await_close(&mut self) {
        while self.try_answer().is_some() {}
    }
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.set_write_timeout(Some(DEADLINE)).unwrap();
    stream
}

/// An HTTP/1.1 request or response whose body, if any, has a length.
pub struct Message {
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut next_line = || -> io::Result<String> {
            let mut line = Vec::new();
            match stream.read_until(b'\n', &mut line)? {
                0 => Err(ErrorKind::UnexpectedEof.into()),
                _ => Ok(String::from_utf8_lossy(&line).trim_end().into()),
            }
        };
        let line = next_line()?;
        let mut headers = Vec::new();
        while let Some((name, value)) = next_line()?.split_once(':') {
            headers.push((name.into(), value.trim().into()));
        }
        let length = find(&headers, "Content-Length").map_or(0, |n| n.parse().unwrap());
        let mut body = vec![0; length];
        stream.read_exact(&mut body)?;
        Ok(Self { line, headers, body })
    }
}

pub fn find<'a>(headers: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let found = headers.iter().find(|(n, _)| n.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value.as_str())
}
