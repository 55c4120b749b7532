//! `client_ca` and `client_names`, of a route or of an API client.

use super::reader::Section;
use crate::tls::{ClientCa, Tls};
use crate::transport::Listen;
use crate::units;

/// Which doors have a `client_ca`. A listener that serves neither of those asks for no certificate.
#[derive(Clone, Copy, Debug)]
pub struct ClientCaUse {
    pub by_routes: bool,
    pub by_clients: bool,
}

pub(super) fn read(section: &Section) -> Option<ClientCa> {
    let names = section.list("client_names", name);
    let value = section.value("client_ca")?;
    if value.raw().is_table() {
        return value.at.error("write the file's path alone, as in client_ca = \"ca.pem\"");
    }
    let path = value.parse(units::or_off(|path| Ok(value.at.resolve(path))))??;
    let read = ClientCa::new(&value.at.read(&path)?, names);
    value.at.check(read.map_err(|fault| format!("{} {fault}", path.display())))
}

/// Reports settings under which the sender's certificate would never be seen, or never be asked for.
pub(super) fn check(section: &Section, listen: &Listen) {
    let Some(value) = section.value("client_ca") else {
        if let Some(names) = section.value("client_names") {
            names.at.reject("pins nothing without `client_ca`; add that, or remove this");
        }
        return;
    };
    if value.raw().as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case("off")) {
        return;
    }
    if matches!(listen.tls, Tls::Off) {
        value.at.reject(
            "with listen.tls = \"off\" the guard sees no certificate; have the guard end TLS, or have your proxy check it",
        );
    } else if !listen.trusted_proxies.is_empty() && !listen.proxy_protocol {
        value.at.warn(
            "a proxy that ends TLS shows the guard its own certificate, not the sender's; have it pass TLS through",
        );
    }
}

fn name(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains(['=', '*']) {
        return Err("write one name alone and whole, like \"webhooks.pagerduty.com\"".into());
    }
    Ok(text.to_owned())
}
