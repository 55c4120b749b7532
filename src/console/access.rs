//! Who may use the console. The agent may be on this host, and any web page can aim a browser at it.

use std::net::IpAddr;

use http::HeaderMap;
use http::header::{AUTHORIZATION, ORIGIN};
use http::uri::Authority;
use subtle::ConstantTimeEq;

use crate::outcome::{Outcome, Refusal};

pub(super) struct Access {
    pub token: String,
    /// The one that it listens on.
    pub address: IpAddr,
}

impl Access {
    /// A name that someone else can point here (DNS rebinding) is refused. The port is free, since a
    /// tunnel may change it.
    pub(super) fn require_own_origin(&self, host: &str, headers: &HeaderMap) -> Result<(), Refusal> {
        let authority = host.parse::<Authority>().ok();
        let name = authority.as_ref().map_or("", |authority| authority.host()).trim_matches(['[', ']']);
        let is_own = |address: IpAddr| address.is_loopback() || address == self.address;
        if !name.eq_ignore_ascii_case("localhost") && !name.parse().is_ok_and(is_own) {
            return Err(Outcome::Forbidden
                .public_message("Open the console as localhost or 127.0.0.1, through a tunnel if need be"));
        }
        let own = format!("http://{host}");
        if headers
            .get_all(ORIGIN)
            .iter()
            .any(|origin| !origin.as_bytes().eq_ignore_ascii_case(own.as_bytes()))
        {
            return Err(Outcome::Forbidden.public_message("The console answers only its own page"));
        }
        Ok(())
    }

    pub(super) fn require_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let offered = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        match offered {
            Some((scheme, token))
                if scheme.eq_ignore_ascii_case("bearer")
                    && token.trim().as_bytes().ct_eq(self.token.as_bytes()).into() =>
            {
                Ok(())
            }
            _ => Err(Outcome::BadKey
                .public_message("Open the URL that `hermes-guard console` printed, with its token")),
        }
    }
}
