"""What the guard asks, and what it is told. Version 1."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from .run import MAX_ERROR, Run, Verdict, text

VERSION = 1
# No route of the guard's can begin with `_`, so no sender can reach this through it.
ROUTE = "_guard"
TOKEN_HEADER = "X-Hermes-Guard-Token"
PLUGIN_HEADER = "X-Hermes-Guard-Plugin"

MAX_TOKENS = 2_000
MAX_WAIT_S = 5
# Ended runs in one answer. The guard asks again for the rest.
MAX_ENDED = 8


@dataclass(frozen=True)
class Question:
    """Each list holds tokens. Whoever lacks a run's token can neither read nor stop it."""

    runs: list[str]
    stop: list[str]
    collected: list[str]
    wait_s: float

    @staticmethod
    def parse(body: bytes) -> Question:
        """Raises ValueError."""
        fields = json.loads(body)
        if not isinstance(fields, dict) or fields.get("protocol") != VERSION:
            raise ValueError(f"protocol must be {VERSION}")
        wait = fields.get("wait", 0)
        if not isinstance(wait, int | float) or not wait >= 0:
            raise ValueError("wait must be a number of seconds")
        runs, stop, collected = (tokens(fields, key) for key in ("runs", "stop", "collected"))
        return Question(runs, stop, collected, min(wait, MAX_WAIT_S))


def tokens(fields: dict[str, Any], key: str) -> list[str]:
    found = fields.get(key, [])
    is_list = isinstance(found, list) and len(found) <= MAX_TOKENS
    if not is_list or not all(isinstance(token, str) for token in found):
        raise ValueError(f"{key} must be a list of at most {MAX_TOKENS} tokens")
    return list(found)


def mark(instance: str, is_draining: bool) -> str:
    """The value of PLUGIN_HEADER."""
    return f"{VERSION} {instance}{' draining' if is_draining else ''}"


def progress(run: Run) -> dict[str, Any]:
    return {"state": "running", "tokens": run.tokens}


def report(run: Run, verdict: Verdict) -> dict[str, Any]:
    has_failed = verdict.state in ("failed", "not_run")
    return {
        "state": verdict.state,
        "reason": verdict.reason,
        "detail": verdict.detail,
        "fault": verdict.fault,
        "transient": verdict.transient,
        "duration_ms": max(0, round(((run.last_active_at or 0) - run.accepted_at) * 1000)),
        "tools": run.tools if run.are_tools_known else None,
        "model": run.model,
        "tokens": run.tokens,
        "cost_usd": run.cost_usd,
        "target": run.target,
        "answer": run.answer,
        "answer_truncated": run.is_answer_cut,
        "error": text(run.held_back, MAX_ERROR) if has_failed and run.held_back else None,
    }
