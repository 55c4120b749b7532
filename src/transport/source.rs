//! The client's address, from `X-Forwarded-For` or the PROXY protocol when a trusted proxy gives it.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use http::HeaderMap;
use ipnet::IpNet;
use proxy_header::{ParseConfig, ProxyHeader};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Listen;
use crate::outcome::{Outcome, Refusal};

/// Version 2 may carry a load balancer's TLVs; a kilobyte or two is the most seen.
const MAX_PROXY_HEADER: usize = 8 << 10;

/// The nearest hop that is not a trusted proxy. The hops before it are not believed, since that hop
/// could have made them up.
pub(super) fn of(listen: &Listen, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
    if !listen.trusts(peer) {
        return peer;
    }
    let lines = headers.get_all("x-forwarded-for").iter().rev();
    let mut source = peer;
    for hop in lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b',')) {
        // An unreadable hop must not pass for the proxy that reported it.
        source = address(hop).unwrap_or(Ipv6Addr::UNSPECIFIED.into());
        if !listen.trusts(source) {
            break;
        }
    }
    source
}

/// An empty list admits any source.
pub(crate) fn require_source(source: IpAddr, allowed: &[IpNet]) -> Result<(), Refusal> {
    if allowed.is_empty() || allowed.iter().any(|network| network.contains(&source)) {
        return Ok(());
    }
    Err(Outcome::Forbidden.log_detail("the source is not in allow_from"))
}

fn address(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop.trim_ascii()).ok()?;
    let address = text.parse().or_else(|_| text.parse::<SocketAddr>().map(|address| address.ip()));
    address.ok().map(|address| address.to_canonical())
}

/// Reads a PROXY header. Returns the client that it names, which a balancer's own health check
/// does not, and any bytes that were read beyond it.
pub(super) async fn read_proxy_header(
    socket: &mut (impl AsyncRead + Unpin),
) -> Option<(Option<IpAddr>, Vec<u8>)> {
    let mut bytes = Vec::with_capacity(256);
    while bytes.len() < MAX_PROXY_HEADER && socket.read_buf(&mut bytes).await.ok()? > 0 {
        match ProxyHeader::parse(&bytes, ParseConfig { include_tlvs: false, ..ParseConfig::default() }) {
            Ok((header, length)) => {
                let client = header.proxied_address().map(|addresses| addresses.source.ip().to_canonical());
                return Some((client, bytes.split_off(length)));
            }
            Err(proxy_header::Error::BufferTooShort) => {}
            Err(_) => break,
        }
    }
    None
}
