//! What the upgrade tests share, with and without the released binary.

mod clock;
pub mod fixture;
mod hermes;
pub mod multiply;
mod store;

pub use self::clock::Clock;
pub use self::hermes::{Hermes, call};
pub use self::store::{Engine, Rig, format_of};
