//! The top-level fields that each endpoint is known to take: OpenAI's, and those that Hermes 0.19.0 reads.
//!
//! Later versions obey others, which can give a run a terminal, turn approvals off, or pick the provider.

use http::Method;

use super::Endpoint;

#[rustfmt::skip]
const CHAT: &[&str] = &[
    "messages", "model", "stream", "audio", "frequency_penalty", "function_call", "functions", "logit_bias",
    "logprobs", "max_completion_tokens", "max_tokens", "metadata", "modalities", "n", "parallel_tool_calls",
    "prediction", "presence_penalty", "prompt_cache_key", "prompt_cache_retention", "reasoning_effort",
    "response_format", "safety_identifier", "seed", "service_tier", "stop", "store", "stream_options",
    "temperature", "tool_choice", "tools", "top_logprobs", "top_p", "user", "verbosity", "web_search_options",
];

#[rustfmt::skip]
const RESPONSES: &[&str] = &[
    "input", "model", "stream", "instructions", "previous_response_id", "conversation", "conversation_history",
    "background", "context_management", "include", "max_output_tokens", "max_tool_calls", "metadata",
    "parallel_tool_calls", "prompt", "prompt_cache_key", "prompt_cache_retention", "reasoning",
    "safety_identifier", "service_tier", "store", "stream_options", "temperature", "text", "tool_choice",
    "tools", "top_logprobs", "top_p", "truncation", "user",
];

impl Endpoint {
    pub(crate) fn fields(&self) -> &'static [&'static str] {
        match (&self.method, self.path) {
            (_, "/v1/chat/completions") => CHAT,
            (_, "/v1/responses") => RESPONSES,
            (_, "/v1/runs") => &[
                "input",
                "model",
                "instructions",
                "previous_response_id",
                "conversation_history",
                "session_id",
            ],
            // Without `request_id`, a later Hermes would approve whichever command has waited longest.
            (_, "/v1/runs/*/approval") => &["choice", "all", "resolve_all", "request_id"],
            (_, "/v1/runs/*/steer") => &["input", "message", "text"],
            (_, "/api/sessions") => &["id", "session_id", "model", "system_prompt", "title"],
            (&Method::PATCH, "/api/sessions/*") => &["title", "end_reason"],
            (_, "/api/sessions/*/fork") => &["id", "session_id", "title"],
            (_, "/api/sessions/*/chat" | "/api/sessions/*/chat/stream") => {
                &["message", "input", "system_message", "instructions"]
            }
            (_, "/api/jobs") => &["name", "schedule", "prompt", "deliver", "skills", "repeat"],
            (&Method::PATCH, "/api/jobs/*") => {
                &["name", "schedule", "prompt", "deliver", "skills", "skill", "repeat", "enabled"]
            }
            _ => &[],
        }
    }
}
