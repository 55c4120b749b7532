//! Whether a 2xx answer, or one event of a stream, reports a run that failed.

use crate::payload::Json;

/// How Hermes 0.19.0 begins the text that it gives in place of an answer.
const ERROR_TEXTS: [&str; 16] = [
    "API call failed after ",
    "Billing or credits exhausted: ",
    "Context length exceeded: max compression attempts",
    "Context length exceeded (",
    "I apologize, but I encountered an error while processing the model response: ",
    "I apologize, but I encountered repeated errors: ",
    "Invalid API response after ",
    "Model generated invalid tool call: ",
    "Request payload too large: max compression attempts",
    "Request payload too large (413). Cannot compress",
    "Response truncated due to output length limit",
    "(No response generated)",
    "⚠️ No reply: ",
    "⚠️ **Thinking Budget Exhausted**",
    "⚠️  The model declined to respond",
    "⚠️  The model provider's safety filter blocked",
];

/// A chat and a run say so in a field. A response, and a session's chat, are `completed` all the same,
/// so only their text tells.
pub(crate) fn is_failed_run(json: &[u8]) -> bool {
    reports_failure(Json::start_of(json))
}

fn reports_failure(answer: Json) -> bool {
    let [object, status, kind, event, choices, response] =
        answer.pick(["object", "status", "type", "event", "choices", "response"]);
    let choice = choices.and_then(|choices| choices.elements()?.next());
    let finish_reason = choice.and_then(|choice| choice.member("finish_reason"));
    let chat_text = choice.and_then(|choice| choice.member("message")?.member("content")?.string());
    // A tool's progress has a `status` too, but no `object`.
    (object.is_some() && is(status, "failed"))
        || is(kind, "response.failed")
        || is(event, "run.failed")
        || is(finish_reason, "error")
        || chat_text.is_some_and(|text| is_error_notice(&text))
        || has_error_text(response.unwrap_or(answer)).unwrap_or(false)
}

fn has_error_text(answer: Json) -> Option<bool> {
    let [output, message, content, usage] = answer.pick(["output", "message", "content", "usage"]);
    let items = || output.and_then(Json::elements).into_iter().flatten();
    let text = match (items().last(), message) {
        (Some(last), _) => last.member("content")?.elements()?.next()?.member("text")?,
        (None, Some(message)) => message.member("content")?,
        (None, None) => content?,
    };
    let text = text.string()?;
    // A model may well begin with "HTTP 404", but then its tokens have been counted.
    let tokens = usage.and_then(|usage| usage.member("total_tokens")).map_or("0", Json::raw);
    let may_be_providers = tokens == "0" || items().any(|item| is(item.member("type"), "function_call"));
    let is_status =
        matches!(text.as_bytes(), [b'H', b'T', b'T', b'P', b' ', b'4' | b'5', _, _, b':' | b' ', ..]);
    Some((is_status && may_be_providers) || is_error_notice(&text))
}

fn is_error_notice(text: &str) -> bool {
    ERROR_TEXTS.iter().any(|start| text.starts_with(start))
}

fn is(value: Option<Json>, word: &str) -> bool {
    value.and_then(Json::string).is_some_and(|text| text == word)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn response(tool_calls: usize, text: &str, tokens: u32) -> Value {
        let mut output = vec![json!({"type": "function_call"}); tool_calls];
        output.push(json!({"type": "message", "content": [{"text": text}]}));
        json!({"object": "response", "status": "completed", "output": output, "usage": {"total_tokens": tokens}})
    }

    #[test]
    fn a_failure_is_told_from_an_answer_that_speaks_of_one() {
        for (answer, is_failed) in [
            (response(0, "HTTP 401: no such key", 0), true),
            (response(1, "HTTP 400: too long", 900), true),
            (response(0, "API call failed after 3 retries: Connection error.", 900), true),
            (json!({"type": "response.completed", "response": response(0, "HTTP 403 — Denied", 0)}), true),
            (json!({"type": "response.failed"}), true),
            (json!({"object": "hermes.run", "status": "failed"}), true),
            (json!({"event": "run.failed"}), true),
            (json!({"choices": [{"finish_reason": "error"}]}), true),
            (json!({"message": {"content": "Billing or credits exhausted: HTTP 402"}}), true),
            (
                json!({"choices": [{"finish_reason": "stop", "message": {"content": "⚠️ No reply: empty"}}]}),
                true,
            ),
            (response(0, "Response truncated due to output length limit", 900), true),
            (response(0, "Context length exceeded errors mean that…", 900), false),
            (response(0, "HTTP 404: that means not found.", 900), false),
            (response(0, "From a provider that counts no tokens.", 0), false),
            (json!({"tool": "terminal", "status": "failed"}), false),
            (json!({"object": "hermes.run", "status": "completed", "output": "done"}), false),
            (json!({"choices": [{"finish_reason": "length", "message": {"content": "HTTP 500: a"}}]}), false),
        ] {
            assert_eq!(super::is_failed_run(answer.to_string().as_bytes()), is_failed, "{answer}");
        }
    }
}
