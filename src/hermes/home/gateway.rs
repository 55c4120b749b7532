//! `gateway_state.json`, in which Hermes says how far it has started, and how busy it is.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::files::read_bounded;
use crate::time::Time;

pub(super) const STATE: &str = "gateway_state.json";
/// A file that has said "starting" for longer was left by a Hermes that died.
const MAX_START: Duration = Duration::from_mins(2);
/// Hermes counts API runs and jobs too, but does not write its count when one of those ends.
const COUNT_HOLDS_FOR: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gateway {
    Starting,
    /// Its webhook port has been open for this long.
    Running(Duration),
}

#[derive(Deserialize)]
struct State {
    gateway_state: String,
    updated_at: Timestamp,
    platforms: Option<Platforms>,
    active_agents: Option<usize>,
}

#[derive(Deserialize)]
struct Platforms {
    webhook: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    updated_at: Timestamp,
}

impl State {
    fn read(home: &Path) -> Option<Self> {
        serde_json::from_slice(&read_bounded(&home.join(STATE)).ok()?).ok()
    }
}

impl Gateway {
    /// How many agents it has at work, for whatever caller.
    pub(crate) fn active_agents(home: &Path) -> Option<usize> {
        let state = State::read(home).filter(|state| state.gateway_state == "running")?;
        let is_fresh = Time::now().distance(state.updated_at.into()) < COUNT_HOLDS_FOR;
        state.active_agents.filter(|&count| count == 0 || is_fresh)
    }

    /// `None` if the file does not say, or the guard may not read it.
    pub(crate) fn read(home: &Path) -> Option<Self> {
        let state = State::read(home)?;
        let age = |time: Timestamp| Time::now().distance(time.into());
        match &*state.gateway_state {
            "starting" if age(state.updated_at) < MAX_START => Some(Self::Starting),
            "running" => Some(Self::Running(age(state.platforms?.webhook?.updated_at))),
            _ => None,
        }
    }
}
