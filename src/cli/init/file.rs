//! The text that `init` writes.

use toml::Value;

use super::edge::Edge;
use super::system::STATE_DIR;
use crate::cli::sync::copies;
use crate::config::{Adoption, MAX_BODY};
use crate::hermes::home::{self, Home};

pub(super) const STARTER_ROUTE: &str = "example";
pub(super) const STARTER_SECRET: &str = "secrets/example";

const TITLE: &str = "# hermes-guard. Changes apply when you save; `hermes-guard check` finds mistakes.\n";
const CLIENT: &str = "\n# Hermes's API stays closed until it has a client. `hermes-guard key` makes a key.\n\
    # [clients.n8n]\n# key = { file = \"secrets/n8n\" }\n\
    # max_wait = \"4min\"  # n8n sends a node's items all at once\n";

pub(super) fn head(edge: &Edge, port: u16) -> String {
    format!("{TITLE}\n[listen]\n{}", edge.to_toml(port))
}

pub(super) fn starter() -> String {
    format!(
        "\n[hermes]\nwebhook_url = \"http://127.0.0.1:8644\"\n{}\n\
         [routes.{STARTER_ROUTE}]  # POST /webhooks/{STARTER_ROUTE}\n\
         scheme = \"hermes-v2\"  # or \"github\", \"stripe\", \"bearer\" and others\n\
         secret = {{ file = \"{STARTER_SECRET}\" }}  # Hermes must hold the same\n",
        defaults(home::RATE_LIMIT, home::MAX_BODY)
    )
}

pub(super) fn for_home(home: &Home, routes: &[Adoption]) -> String {
    let mut text = hermes(home, "{ hermes = true }", "api_key = { hermes = true }");
    text += "# follow = true  # also serve each later `hermes webhook subscribe`, the agent's own included\n";
    text += &defaults(home.rate_limit, home.max_body);
    text.extend(routes.iter().map(Adoption::to_toml));
    text + if has_api(home) { CLIENT } else { "" }
}

/// The whole file but for its routes, which `sync` adds. The API key is not copied until it is needed.
pub(super) fn for_system(edge: &Edge, port: u16, home: &Home) -> String {
    let key = copies::path(copies::API_KEY);
    let api_key = format!("# api_key = {{ file = \"{key}\" }}  # for a client; sync then copies it there");
    format!(
        "{TITLE}\nstate_dir = \"{STATE_DIR}\"\n\n[listen]\n{}{}{}{}",
        edge.to_toml(port),
        hermes(home, "sync", &api_key),
        defaults(home.rate_limit, home.max_body),
        if has_api(home) { CLIENT } else { "" }
    )
}

fn hermes(home: &Home, reader: &str, api_key: &str) -> String {
    let mut text = format!(
        "\n[hermes]\nhome = {}  # where {reader} reads from\nwebhook_url = \"{}\"\n",
        Value::from(&*home.dir.to_string_lossy()),
        home.webhook.url()
    );
    if has_api(home) {
        text += &format!("api_url = \"{}\"\n{api_key}\n", home.api.url());
    }
    text
}

fn has_api(home: &Home) -> bool {
    home.api.enabled && home.api_key.is_ok()
}

fn defaults(rate_limit: u64, max_body: u64) -> String {
    let burst = (rate_limit / 3).clamp(1, 1_000_000);
    let rate = rate_limit.saturating_sub(burst).clamp(1, 100_000_000);
    let max_body = match max_body.clamp(1, MAX_BODY as u64) {
        bytes if bytes % (1 << 20) == 0 => format!("{}MiB", bytes >> 20),
        bytes => format!("{bytes}B"),
    };
    format!(
        "\n[defaults]\n# Together, within Hermes's own limit of {rate_limit} a minute for each route.\n\
         rate = \"{rate}/min\"\nburst = {burst}\nmax_body = \"{max_body}\"\n"
    )
}
