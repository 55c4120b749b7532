//! One notification, and how each kind of receiver wants it.

use serde_json::{Value, json};

use super::Concern;
use crate::time::Time;

/// Discord takes 2,000 characters.
const MAX_TEXT: usize = 1800;

#[derive(Clone, Debug, Default)]
pub(crate) struct Message {
    pub(super) id: String,
    pub(super) problems: Vec<Concern>,
    pub(super) resolved: Vec<Concern>,
    is_test: bool,
}

impl Message {
    pub(crate) fn test() -> Self {
        Self { id: new_id(), is_test: true, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.problems.is_empty() && self.resolved.is_empty()
    }

    /// `guard` names the sender, for those who run several.
    pub(super) fn title(&self, guard: &str) -> String {
        match (self.is_test, self.problems.len()) {
            (true, _) => format!("{guard}: a test"),
            (_, 0) => format!("{guard}: resolved"),
            _ => format!("{guard} needs you"),
        }
    }

    /// A line for each concern, for as many as fit.
    pub(super) fn lines(&self) -> String {
        if self.is_test {
            return "Notifications work. You will be told here when something needs you.".into();
        }
        let problems = self.problems.iter().map(|Concern { text, fix, .. }| format!("• {text} {fix}"));
        let all =
            Vec::from_iter(problems.chain(self.resolved.iter().map(|concern| format!("✓ {}", concern.text))));
        let mut size = 0_usize;
        let fit = all.iter().take_while(|line| {
            size = size.saturating_add(line.len()).saturating_add(1);
            size <= MAX_TEXT
        });
        let mut lines = Vec::from_iter(fit.cloned());
        let left = all.len().saturating_sub(lines.len());
        if left > 0 {
            lines.push(format!("And {left} more; see `hermes-guard status`."));
        }
        lines.join("\n")
    }

    pub(super) fn text(&self, guard: &str) -> String {
        format!("{}\n{}", self.title(guard), self.lines())
    }

    pub(super) fn slack(&self, guard: &str) -> Value {
        json!({ "text": self.text(guard).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;") })
    }

    pub(super) fn discord(&self, guard: &str) -> Value {
        json!({ "content": self.text(guard), "allowed_mentions": { "parse": [] } })
    }

    pub(super) fn json(&self, guard: &str) -> Value {
        let resolved =
            self.resolved.iter().map(|Concern { key, text, .. }| json!({ "key": key, "text": text }));
        json!({
            "type": if self.is_test { "guard.test" } else { "guard.notification" },
            "timestamp": Time::now().to_string(),
            "text": self.text(guard),
            "problems": self.problems,
            "resolved": Vec::from_iter(resolved),
        })
    }
}

pub(super) fn new_id() -> String {
    format!("notify-{:016x}", fastrand::u64(..))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_to_what_discord_takes_and_says_so() {
        let concern = Concern { text: "x".repeat(95), ..Concern::default() };
        let text = Message { problems: vec![concern; 200], ..Message::default() }.text("hermes-guard");
        assert!(text.chars().count() <= 2000);
        assert!(text.ends_with("And 183 more; see `hermes-guard status`."), "{text}");
    }
}
