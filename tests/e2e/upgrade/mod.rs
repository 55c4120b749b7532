//! Stores that release 0.1.0 wrote, opened by this build.
//!
//! `release/` is a test target of its own, for what needs the released binary.

mod contents;
mod index;
mod migration;
mod rig;
