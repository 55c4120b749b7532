//! `[hermes]`, and the way from it to what Hermes's home holds.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::reader::{At, Section};
use super::{secret, units};
use crate::hermes::home::Home;

#[derive(Debug)]
pub struct Hermes {
    pub webhook_url: Url,
    pub api_url: Url,
    /// Hermes may be elsewhere, and so behind a proxy.
    pub allow_remote: bool,
    pub timeout: Duration,
    /// The longest that an API call may be silent.
    pub api_timeout: Duration,
    pub api_key: Option<SecretString>,
    pub home: PathBuf,
    pub follow: bool,
}

/// Hermes's home, read once and only if the configuration refers to it.
pub struct LazyHome<'a> {
    dir: PathBuf,
    pub at: At<'a>,
    home: OnceCell<Option<Home>>,
}

impl Hermes {
    /// `needs_key` says that there are API clients.
    pub(super) fn read<'a>(section: &Section<'a>, needs_key: bool) -> (Self, LazyHome<'a>) {
        let allow_remote = section.get("allow_remote").unwrap_or(false);
        let url = |key, default| {
            let url = section.parse(key, |text| base_url(text, allow_remote));
            url.unwrap_or_else(|| Url::parse(default).expect("the default is a URL"))
        };
        let dir = section.value("home");
        let home = LazyHome {
            dir: dir.as_ref().and_then(|dir| dir.path()).unwrap_or_else(Home::default_dir),
            at: dir.map_or_else(|| section.at.clone(), |dir| dir.at),
            home: OnceCell::new(),
        };
        let api_key = if needs_key {
            section.required("api_key", "{ env = \"API_SERVER_KEY\" }")
        } else {
            section.value("api_key")
        };
        let hermes = Self {
            webhook_url: url("webhook_url", "http://127.0.0.1:8644"),
            api_url: url("api_url", "http://127.0.0.1:8642"),
            allow_remote,
            timeout: section.parse_time("timeout", units::duration).unwrap_or(Duration::from_secs(40)),
            api_timeout: section
                .parse_time("api_timeout", units::duration)
                .unwrap_or(Duration::from_hours(1)),
            api_key: api_key.and_then(|value| secret::single(&value, &|at| home.api_key(at))),
            home: home.dir.clone(),
            follow: section.get("follow").unwrap_or(false),
        };
        (hermes, home)
    }
}

impl LazyHome<'_> {
    /// `None` once the failure has been reported.
    pub fn get(&self) -> Option<&Home> {
        let read = || {
            Home::files(&self.dir).iter().for_each(|file| self.at.watch(file));
            self.at.check(Home::read(&self.dir))?.or_else(|| {
                self.at
                    .error(format!("{} is not a Hermes home; set `home` to HERMES_HOME", self.dir.display()))
            })
        };
        self.home.get_or_init(read).as_ref()
    }

    pub fn route_secret(&self, route: &str, at: &At) -> Option<String> {
        match self.get()?.routes.get(route).map(|theirs| &theirs.secret) {
            Some(Ok(secret)) => Some(secret.expose_secret().to_owned()),
            Some(Err(fault)) => at.leave_out(format!("Hermes's secret for this route {fault}")),
            None => at.leave_out(format!("Hermes has no route {route}; add it there, or remove it here")),
        }
    }

    fn api_key(&self, at: &At) -> Option<String> {
        let key = self.get()?.api_key.as_ref().map_err(|fault| format!("Hermes's API key {fault}"));
        at.check(key).map(|key| key.expose_secret().to_owned())
    }
}

fn base_url(text: &str, allow_remote: bool) -> Result<Url, String> {
    let url = units::web_url(text)?;
    if url.path() != "/" {
        return Err("give only the scheme, host and port, like \"http://127.0.0.1:8644\"".into());
    }
    if !allow_remote && !units::is_loopback(&url) {
        return Err("is not loopback, so others may reach Hermes around the guard; if that is seen to, set allow_remote = true".into());
    }
    Ok(url)
}
