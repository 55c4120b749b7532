//! Several events in one body.

use serde::Deserialize;

use super::Path;

/// A scheme's `batch`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// The array that holds the events.
    pub field: Path,
    /// The fields of an item that together tell it from every other. Empty if none do.
    #[serde(default)]
    pub id: Vec<Path>,
}
