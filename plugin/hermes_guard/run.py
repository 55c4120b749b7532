"""What is known of one agent run, and the verdict on it.

Hermes's own outcome says only whether some text was sent, and most failures fire no closing hook.
So success needs proof, and all else is judged by what is missing.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

MAX_ANSWER = 100_000
MAX_ERROR = 2_000
MAX_NAME = 64
MAX_TOOL_NAMES = 64
MAX_SESSIONS = 64

# Hermes's classes of provider error, by whose fault they are. The rest are the event's own.
PROVIDERS_FAULT = frozenset(
    {
        "auth",
        "auth_permanent",
        "billing",
        "connection",
        "model_not_found",
        "overloaded",
        "provider_policy_blocked",
        "rate_limit",
        "ssl_cert_verification",
        "upstream_rate_limit",
    }
)
UNCLEAR_FAULT = frozenset({"server_error", "timeout", "unknown"})

State = Literal["succeeded", "failed", "interrupted", "not_run", "stopped", "untracked"]
Fault = Literal["event", "hermes", "provider", "unclear"]
Target = Literal["none", "sent", "failed", "unknown"]
# Why Hermes is not going on with its runs.
Cut = Literal["shutdown", "hermes_died"]


@dataclass(frozen=True)
class Verdict:
    state: State
    reason: str | None = None
    detail: str | None = None
    fault: Fault | None = None
    # Another try may well go better.
    transient: bool = False


@dataclass
class Run:
    """Its fields are stored as JSON, so each new one needs a default."""

    chat: str
    token_hash: str
    accepted_at: float
    is_command: bool = False
    # Hermes has taken it up. While Hermes starts, it holds events back.
    is_dispatched: bool = False
    # The agent's own turn, as opposed to a subagent's. None until the run has started.
    turn: str | None = None
    sessions: list[str] = field(default_factory=list)
    model: str | None = None
    has_called_model: bool = False
    # Whether the turn's result is the model's own words, and not a notice of Hermes's.
    has_spoken: bool = False
    # The last text that the model wrote, which Hermes falls back on after an empty reply.
    last_text: str = ""
    # A hook has failed, so nothing can be judged, and Hermes is left to do as it would.
    has_hook_failed: bool = False
    # Of the last call to the model, if that failed.
    error_class: str | None = None
    error_status: int | None = None
    is_error_retryable: bool = False
    # As `on_session_end` had it, if that fired.
    turn_end: Literal["completed", "interrupted", "unfinished"] | None = None
    tools: dict[str, int] = field(default_factory=dict)
    # False if a tool may have run that `tools` lacks.
    are_tools_known: bool = True
    tokens: int = 0
    cost_usd: float | None = None
    answer: str | None = None
    is_answer_cut: bool = False
    # The last text that was kept from the route's target.
    held_back: str | None = None
    target: Target = "none"
    stop_asked_at: float | None = None
    last_active_at: float | None = None
    verdict: Verdict | None = None

    def add_tool(self, name: str) -> None:
        """The model chooses the names, so they are bounded."""
        name = text(name, MAX_NAME)
        if name not in self.tools and len(self.tools) >= MAX_TOOL_NAMES:
            name = "(others)"
        self.tools[name] = self.tools.get(name, 0) + 1

    def set_answer(self, answer: str) -> None:
        self.answer, self.is_answer_cut = text(answer, MAX_ANSWER), len(answer) > MAX_ANSWER

    def has_answered(self) -> bool:
        return self.turn_end == "completed" and self.has_spoken

    def may_act(self) -> bool:
        """Whether its tools may run, since a thread can outlive the end that the guard was told."""
        if self.verdict:
            return self.verdict.state in ("succeeded", "untracked")
        return self.stop_asked_at is None

    def may_post(self) -> bool:
        """Whether what Hermes sends now is the answer, and not a notice or an error."""
        return self.may_act() and (
            self.has_answered() or self.has_hook_failed or self.verdict is not None
        )

    def bypassed_hooks(self) -> bool:
        """Whether an agent ran to its end on a runtime that reports neither calls nor tools."""
        return self.turn is not None and not self.has_called_model and self.turn_end is None

    def end(self, cut: Cut | None, now: float) -> None:
        self.verdict = self.judge(cut)
        self.last_active_at, self.last_text = now, ""
        if self.verdict.state == "untracked":
            self.are_tools_known = False
        if self.verdict.state != "succeeded":
            self.answer, self.is_answer_cut = None, False
        elif cut and self.target == "none":
            self.target = "failed"

    def judge(self, cut: Cut | None) -> Verdict:
        was_posted = self.target != "none"
        if self.stop_asked_at is not None and not was_posted:
            return Verdict("stopped")
        if self.has_hook_failed:
            return Verdict("interrupted", cut) if cut else Verdict("untracked", "plugin_error")
        if self.has_answered():
            # An answer that was never posted is worth another run, if that repeats nothing.
            if cut and not was_posted and not self.tools:
                return Verdict("interrupted", cut, fault="hermes", transient=True)
            return Verdict("succeeded")
        if self.turn is None and self.is_command and self.is_dispatched:
            return Verdict("not_run", "command", fault="event")
        if cut:
            state: State = "not_run" if self.turn is None else "interrupted"
            return Verdict(state, cut, fault="hermes", transient=True)
        if self.turn is None:
            return Verdict("not_run", "not_started", fault="unclear", transient=True)
        if self.bypassed_hooks():
            return Verdict("untracked", "other_runtime")
        if self.turn_end == "completed":
            return Verdict("failed", "empty_answer", fault="event")
        if self.error_class:
            return self.provider_failure(self.error_class)
        reason = "step_limit" if self.turn_end == "unfinished" else "incomplete"
        return Verdict("failed", reason, fault="event")

    def provider_failure(self, kind: str) -> Verdict:
        detail = f"HTTP {self.error_status}, {kind}" if self.error_status else kind
        if kind in PROVIDERS_FAULT:
            return Verdict("failed", "provider", detail, "provider", self.is_error_retryable)
        if kind in UNCLEAR_FAULT:
            return Verdict("failed", "provider", detail, "unclear", self.is_error_retryable)
        return Verdict("failed", "provider", detail, "event")


def text(value: Any, limit: int) -> str:
    """Cut to `limit` characters, with no lone surrogate, which JSON readers refuse."""
    return str(value)[:limit].encode(errors="replace").decode()
