//! The least that a server costs on the guard's stack: Tokio, rustls and Pingora's HTTP/1 session.
//!
//! It reads a request and answers. It checks and records nothing, and has no deadline. A body that calls
//! itself authentic is first sent to the sink. Like the guard, it yields before each write.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Bytes, BytesMut};
use pingora_core::protocols::http::v1::server::HttpSession;
use pingora_http::ResponseHeader;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::yield_now;
use tokio_rustls::TlsAcceptor;

use crate::event;
use crate::wire::Target;

/// The first argument by which the benchmark starts itself as this server.
pub const FLAG: &str = "--be-the-floor";
const ANSWER: &[u8] = br#"{"status": "accepted"}"#;

pub async fn serve(address: SocketAddr, sink: SocketAddr) -> Result<()> {
    let (certificate, key) =
        (CertificateDer::from_pem_file("tls.pem")?, PrivateKeyDer::from_pem_file("tls.pem")?);
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    config.send_tls13_tickets = 0;
    let (tls, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind(address).await?);
    loop {
        tokio::spawn(answer_all(listener.accept().await?.0, tls.clone(), sink));
    }
}

async fn answer_all(socket: TcpStream, tls: TlsAcceptor, sink: SocketAddr) -> Result<()> {
    socket.set_nodelay(true)?;
    let (mut stream, mut upstream) = (hermes_guard::stream(tls.accept(socket).await?), None);
    loop {
        let (mut session, mut body) = (HttpSession::new(stream), BytesMut::new());
        session.set_read_timeout(None);
        session.read_request().await?.context("the client has gone")?;
        while let Some(piece) = session.read_body_bytes().await? {
            body.extend_from_slice(&piece);
        }
        let is_authentic = event::is_authentic(&body);
        if is_authentic {
            let mut wire = match upstream.take() {
                Some(wire) => wire,
                None => Target::plain(sink).connect().await?,
            };
            let head = format!("POST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
            yield_now().await;
            wire.write(&[head.as_bytes(), &body].concat()).await?;
            wire.read().await?;
            upstream = Some(wire);
        }
        let mut head = ResponseHeader::build_no_case(if is_authentic { 202 } else { 401 }, Some(3))?;
        head.insert_header(http::header::CONTENT_LENGTH, ANSWER.len())?;
        yield_now().await;
        session.write_response_header(head.into()).await?;
        session.write_body(&Bytes::from_static(ANSWER)).await?;
        session.finish_body().await?;
        (stream, _) = session.reuse().await?.context("the connection is over")?.into_parts();
    }
}
