//! The mark on the requests of `send` and `selftest`.
//!
//! Anyone can put it on a request, so it lets nothing through. It only keeps a test from pinning a route,
//! from counting as a use of a secret in `status`, from being held or trusted as a twin, and from raising a concern.

use http::{HeaderMap, HeaderName};

pub(crate) const HEADER: HeaderName = HeaderName::from_static("x-hermes-guard-test");

pub(crate) fn is_marked(headers: &HeaderMap) -> bool {
    headers.contains_key(HEADER)
}
