//! `gateway_state.json`, in which Hermes says how far it has started.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::time::Time;

/// A file that has said "starting" for longer was left by a Hermes that died.
const MAX_START: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gateway {
    Starting,
    /// Its webhook port has been open for this long.
    Running(Duration),
}

impl Gateway {
    /// `None` if the file does not say, or the guard may not read it.
    pub fn read(home: &Path) -> Option<Self> {
        let state: Value =
            serde_json::from_slice(&std::fs::read(home.join("gateway_state.json")).ok()?).ok()?;
        let age = |time: &Value| Some(Time::now().distance(time.as_str()?.parse::<Timestamp>().ok()?.into()));
        match state["gateway_state"].as_str()? {
            "starting" if age(&state["updated_at"])? < MAX_START => Some(Self::Starting),
            "running" => age(&state["platforms"]["webhook"]["updated_at"]).map(Self::Running),
            _ => None,
        }
    }
}
