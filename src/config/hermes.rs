//! `[hermes]`, and the secrets that `{ hermes = true }` reads from Hermes's home.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::reader::{Location, Section};
use super::secret;
use crate::hermes::home::profile::ApiKeys;
use crate::hermes::home::{Home, HomeRoute, LastGood};
use crate::units;

#[derive(Clone, Debug)]
pub struct HermesSettings {
    pub webhook_url: Url,
    pub api_url: Url,
    /// Hermes may be elsewhere, and so behind a proxy.
    pub allow_remote: bool,
    pub timeout: Duration,
    /// How long the queues wait once Hermes has opened its port.
    pub startup_wait: Duration,
    /// The longest that an API call may be silent.
    pub api_timeout: Duration,
    pub api_key: Option<SecretString>,
    /// Whether `api_key` is `{ hermes = true }`.
    pub(super) api_key_from_home: bool,
    pub home: PathBuf,
    /// That folder, or its active profile's if that has been read in its place.
    pub(super) home_in_use: PathBuf,
    /// The files there that this configuration was read from.
    pub home_files: Vec<PathBuf>,
    pub follow: bool,
    /// For the next reload to fall back on.
    pub(super) last_good: LastGood,
}

/// Hermes's home, read once and only if the configuration refers to it.
pub(super) struct LazyHome<'a> {
    dir: PathBuf,
    pub at: Location<'a>,
    home: OnceCell<Home>,
    /// Those that a profile's API key depends on.
    profile_files: RefCell<Vec<PathBuf>>,
    /// The settings in force, if this is a reload.
    previous: Option<&'a HermesSettings>,
}

impl HermesSettings {
    /// `needs_key` says that an API client has no `hermes_key`.
    pub(super) fn read<'a>(
        section: &Section<'a>,
        needs_key: bool,
        previous: Option<&'a Self>,
    ) -> (Self, LazyHome<'a>) {
        let allow_remote = section.get("allow_remote").unwrap_or(false);
        #[expect(clippy::expect_used, reason = "the defaults are the literals below")]
        let url = |key, default| {
            let url = section.parse(key, |text| base_url(text, allow_remote));
            url.unwrap_or_else(|| Url::parse(default).expect("the default is a URL"))
        };
        let dir = section.value("home");
        let home = LazyHome {
            dir: dir.as_ref().and_then(|dir| dir.path()).unwrap_or_else(Home::default_dir),
            at: dir.map_or_else(|| section.at.clone(), |dir| dir.at),
            home: OnceCell::new(),
            profile_files: RefCell::default(),
            previous,
        };
        let api_key = if needs_key {
            section.required("api_key", "{ env = \"API_SERVER_KEY\" }")
        } else {
            section.value("api_key")
        };
        let api_key_from_home = api_key.as_ref().is_some_and(secret::is_from_hermes);
        let hermes = Self {
            webhook_url: url("webhook_url", "http://127.0.0.1:8644"),
            api_url: url("api_url", "http://127.0.0.1:8642"),
            allow_remote,
            timeout: section.parse_time("timeout", units::duration).unwrap_or(Duration::from_secs(40)),
            startup_wait: section.parse_time("startup_wait", units::delay).unwrap_or(Duration::from_secs(12)),
            api_timeout: section
                .parse_time("api_timeout", units::duration)
                .unwrap_or(Duration::from_hours(1)),
            api_key: api_key.and_then(|value| secret::single(&value, &|at| home.api_key(at))),
            api_key_from_home,
            home: home.dir.clone(),
            home_in_use: home.dir.clone(),
            home_files: Vec::new(),
            follow: section.get("follow").unwrap_or(false),
            last_good: LastGood::default(),
        };
        (hermes, home)
    }

    /// Keeps what is needed later of a home that has been read.
    pub(super) fn remember(&mut self, home: LazyHome) {
        let Some(Home { dir, mut depends_on, report, .. }) = home.home.into_inner() else { return };
        depends_on.extend(home.profile_files.into_inner());
        (self.home_in_use, self.home_files, self.last_good) = (dir, depends_on, report.last_good);
    }
}

impl LazyHome<'_> {
    pub(super) fn get(&self) -> &Home {
        self.home.get_or_init(|| {
            // Before they are read, so that no change falls between the two.
            let own_files = Home::files_that_may_count(&self.dir);
            own_files.iter().for_each(|file| self.at.watch(file));
            let nothing = LastGood::default();
            let home =
                Home::load(&self.dir, self.previous.map_or(&nothing, |previous| &previous.last_good), None);
            home.depends_on
                .iter()
                .filter(|file| !own_files.contains(file))
                .for_each(|file| self.at.watch(file));
            home.caveats.iter().for_each(|caveat| self.at.warn(caveat));
            home.report.errors.iter().for_each(|error| self.at.home_error(error));
            if !home.report.found {
                let error = format!("{} is not a Hermes home; set `home` to HERMES_HOME", self.dir.display());
                match self.previous {
                    // The operator's mistake, which must not cost the routes that are being served.
                    Some(previous) if previous.home != self.dir => self.at.reject(error),
                    _ => self.at.home_error(error),
                }
            }
            home
        })
    }

    /// Never loads the home itself: `None` if nothing else has needed it.
    pub(super) fn route_if_loaded(&self, route: &str) -> Option<&HomeRoute> {
        self.home.get()?.routes.get(route)
    }

    /// The keys of which Hermes takes one from a client with this `profile`.
    pub(super) fn client_keys(&self, profile: Option<&str>, at: &Location) -> ApiKeys {
        let home = self.get();
        if let Some(profile) = profile {
            let file = home.profile_dir(profile).join(".env");
            at.watch(&file);
            self.profile_files.borrow_mut().push(file);
        }
        home.api_keys_of(profile)
    }

    /// The one of them that Hermes takes, going by its files.
    pub(super) fn likely_key(&self, keys: &ApiKeys, at: &Location) -> Option<String> {
        let key = keys.taken_by(self.get().readings).as_ref();
        let key = key.inspect_err(|fault| at.home_error(format!("its key in Hermes {fault}")));
        key.ok().map(|key| key.expose_secret().to_owned())
    }

    pub(super) fn route_secret(&self, route: &str, at: &Location) -> Option<String> {
        let home = self.get();
        match home.routes.get(route).map(|in_hermes| &in_hermes.secret) {
            Some(Ok(secret)) => Some(secret.expose_secret().to_owned()),
            Some(Err(fault)) => at.leave_out(format!("Hermes's secret for this route {fault}")),
            None if home.report.found && home.report.errors.is_empty() => {
                at.leave_out(format!("Hermes has no route {route}; add it there, or remove it here"))
            }
            None => at.leave_out(format!("no usable file of Hermes's has the route {route}; mend its home")),
        }
    }

    /// The key is only ever sent to Hermes, so the last good one is always safe to fall back on.
    fn api_key(&self, at: &Location) -> Option<String> {
        let key = match &self.get().api_key {
            Ok(key) => key,
            Err(fault) => {
                at.home_error(format!("Hermes's API key {fault}"));
                self.previous?.api_key.as_ref()?
            }
        };
        Some(key.expose_secret().to_owned())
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
