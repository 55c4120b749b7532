//! Why the store could not do something.

use std::sync::Arc;

use crate::outcome::{Outcome, Refusal};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: Arc<str>,
    /// How many more bytes a full store would have needed, where that is known.
    pub(super) shortfall: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The store is out of reach, or cannot be written at all.
    Unavailable,
    /// It takes nothing new. What it holds can still be read, changed and deleted.
    Full,
    /// One record cannot be decoded. It can be replaced or deleted.
    Damaged,
    /// The engine's own structure is broken where this record lies.
    Corrupt,
    /// One record is in a later format than this guard reads.
    Newer,
    Other,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(cause: impl ToString) -> Self {
        Self::of(ErrorKind::Other, cause)
    }

    pub fn of(kind: ErrorKind, cause: impl ToString) -> Self {
        Self { kind, message: cause.to_string().into(), shortfall: 0 }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Outcome::StoreUnavailable.log_detail(error.to_string())
    }
}
