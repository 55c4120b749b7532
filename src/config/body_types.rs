//! A route's `body_types`.

use super::Route;
use super::reader::Section;
use crate::payload::BodyType;
use crate::scheme::Place;
use crate::units;

pub(super) fn read(section: &Section) -> Vec<BodyType> {
    let types = [("text", BodyType::Text), ("xml", BodyType::Xml), ("multipart", BodyType::Multipart)];
    section.list("body_types", units::choice(&types))
}

impl Route {
    /// Under another `Content-Type` a captured body may lose the field that holds its ID. It must then be
    /// known by its signed bytes, for as long as the ID would have been.
    pub(super) fn check_relabelling(&self) -> Result<(), &'static str> {
        let scheme = self.scheme();
        let can_lose_id = !self.body_types.is_empty() && matches!(self.id.first(), Some(Place::Field(_)));
        let remembers_bytes = scheme.timestamp.is_some() || self.replay_window >= Some(self.dedupe_window);
        // Whoever has captured a token needs no such trick.
        if can_lose_id && !remembers_bytes && !scheme.is_token() {
            return Err(
                "with body_types, a captured body could run again under another Content-Type, which hides its ID; make replay_window at least as long as dedupe_window",
            );
        }
        Ok(())
    }
}
