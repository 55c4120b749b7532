//! The history as an operator uses it: what goes into it at the doors, what is shown of it, and the
//! events that an operator hands in.

mod mask;
mod page;
mod record;
mod routes;
mod story;
mod submit;

pub(crate) use self::mask::target as masked_target;
pub(crate) use self::page::{Page, Row, Selection, page};
pub(crate) use self::record::{record_failed_handshake, record_request};
pub(crate) use self::routes::{RouteSetup, routes};
pub(crate) use self::story::{Story, story};
pub(crate) use self::submit::{RecheckRequest, Rechecked, Submitter, TestEvent};
