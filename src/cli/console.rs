//! `console`

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use super::key;
use super::output::print;
use crate::control::{self, Command};
use crate::transport::{Addresses, reachable};
use crate::{console, units};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where the page is served. From another machine, reach it by `ssh -L` or `kubectl port-forward`
    #[arg(long, default_value = "127.0.0.1:9645", value_parser = parse_address)]
    address: SocketAddr,
}

/// A port alone is on loopback.
fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let port =
        text.trim().trim_start_matches(':').parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    port.or_else(|_| units::address(text.trim()))
        .map_err(|_| "write a port, or an address like 127.0.0.1:9645".into())
}

pub(super) fn run(file: &Path, args: &Args) -> anyhow::Result<()> {
    // A missing file or the wrong user is an error here, and not only in the browser.
    if control::request_if_running::<Addresses>(file, &Command::Addresses)?.is_none() {
        eprintln!("warning: the guard is not running; the page waits for it");
    }
    if !args.address.ip().is_loopback() {
        eprintln!(
            "warning: {} is not loopback, and the token and payloads go unencrypted; prefer a tunnel",
            args.address.ip()
        );
    }
    let token = key::generate()?;
    console::serve(file, args.address, token.clone(), |address| {
        // In the fragment, which a browser sends to no server.
        print(format!("http://{}/#token={token}", reachable(address)));
        eprintln!("Open that URL in a browser. Its token works until you end this with Ctrl-C.");
    })
}
