//! Ambiguous framing and oversize headers.
