"""Follows the runs of this process, from the hooks that Hermes fires on its agents' threads."""

from __future__ import annotations

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from .records import Records
from .run import MAX_ANSWER, MAX_NAME, MAX_SESSIONS, Cut, Run, text

log = logging.getLogger(__name__)

# Past this many at once, an event runs untracked.
MAX_OPEN = 2_000
# Ended runs that stay in memory, for the sake of threads that outlive them.
MAX_ENDED = 1_000
MAX_SUBAGENTS = 10_000

Arguments = dict[str, Any]
Directive = dict[str, str] | None
Handler = Callable[[Run, Arguments], Directive]

BLOCK = {"action": "block", "message": "This run has been stopped."}


class Tracker:
    def __init__(self, visible: Callable[[str], str]) -> None:
        """`visible` gives what Hermes would show of a model's text: no thoughts, for one."""
        self.visible = visible
        self.lock = threading.RLock()
        self.records: Records | None = None
        # By chat ID, oldest first.
        self.open: dict[str, Run] = {}
        self.ended: dict[str, Run] = {}
        # A subagent's hooks lack the chat ID, so its session ID leads there.
        self.subagents: dict[str, str] = {}

    def attach(self, records: Records) -> None:
        records.end_abandoned()
        records.prune(time.time())
        self.records = records

    def begin(self, chat: str, token: str) -> None:
        """The run is on disk when this returns. If it cannot be, it is not tracked."""
        run = Run(chat, hash_token(token), time.time())
        with self.lock:
            if len(self.open) < MAX_OPEN and self.save(run):
                self.open[chat] = run

    def end(self, run: Run, cut: Cut | None) -> None:
        with self.lock:
            if run.verdict:
                return
            run.end(cut, time.time())
            self.save(run)
            self.ended[run.chat] = self.open.pop(run.chat)
            trim(self.ended, MAX_ENDED)
            if self.records:
                self.records.prune(time.time())

    def in_memory(self, chat: str) -> Run | None:
        with self.lock:
            return self.open.get(chat) or self.ended.get(chat)

    def by_chat(self, chat: str) -> Run | None:
        with self.lock:
            return self.in_memory(chat) or (self.records.by_chat(chat) if self.records else None)

    def by_token(self, token: str) -> Run | None:
        token_hash = hash_token(token)
        with self.lock:
            chat = self.records.chat_of(token_hash) if self.records else None
            return self.by_chat(chat) if chat else None

    def erase_text(self, runs: Iterable[Run]) -> None:
        """For when the guard has its copies. The rest stays, so that no event can run again."""
        with self.lock:
            is_erased = False
            for run in runs:
                if run.verdict:
                    run.answer = run.held_back = None
                    is_erased |= self.save(run)
            if is_erased and self.records:
                self.records.empty_log()

    def save(self, run: Run) -> bool:
        with self.lock:
            try:
                if self.records:
                    self.records.save(run)
                    return True
            except Exception as error:
                log.error("hermes-guard: cannot record a run: %r", error)
            return False

    def handlers(self) -> dict[str, Handler]:
        """By the name of Hermes's hook."""
        return {
            "pre_llm_call": self.turn_started,
            "subagent_start": self.subagent_started,
            "pre_api_request": self.model_called,
            "post_api_request": self.model_replied,
            "api_request_error": self.model_failed,
            "pre_tool_call": self.tool_called,
            "post_llm_call": self.answer_written,
            "on_session_end": self.turn_ended,
        }

    def handle(self, handler: Handler, chat: str, arguments: Arguments) -> Directive:
        """`chat` is from the context of the hook's thread."""
        session = arguments.get("session_id") or arguments.get("parent_session_id") or ""
        with self.lock:
            run = self.in_memory(self.subagents.get(session, chat))
            if run is None:
                return None
            if run.verdict:
                return BLOCK if handler == self.tool_called and not run.may_act() else None
            run.last_active_at = time.time()
            if session and session not in run.sessions and len(run.sessions) < MAX_SESSIONS:
                run.sessions.append(session)
            # Whatever else has been missed, a run that fires hooks has been taken up.
            run.is_dispatched = True
            try:
                return handler(run, arguments)
            except Exception:
                run.has_hook_failed, run.are_tools_known = True, False
                self.save(run)
                raise

    def turn_started(self, run: Run, arguments: Arguments) -> None:
        if run.turn is None:
            run.turn, run.model = arguments["turn_id"], text(arguments["model"], 200)
            self.save(run)

    def subagent_started(self, run: Run, arguments: Arguments) -> None:
        self.subagents[arguments["child_session_id"]] = run.chat
        trim(self.subagents, MAX_SUBAGENTS)

    def model_called(self, run: Run, _: Arguments) -> None:
        run.has_called_model = True

    def model_replied(self, run: Run, arguments: Arguments) -> None:
        run.tokens += int((arguments.get("usage") or {}).get("total_tokens") or 0)
        if is_own_turn(run, arguments):
            run.model, run.error_class = text(arguments["model"], 200), None
            said = self.visible(arguments["assistant_message"].content or "").strip()
            run.has_spoken = bool(said) and not arguments["assistant_tool_call_count"]
            run.last_text = text(said, MAX_ANSWER) or run.last_text
        self.save(run)

    def model_failed(self, run: Run, arguments: Arguments) -> None:
        if not is_own_turn(run, arguments):
            return
        # Hermes calls a refused connection a timeout.
        is_refused = (arguments.get("error") or {}).get("type") == "APIConnectionError"
        kind = "connection" if is_refused else arguments.get("reason") or "unknown"
        status = arguments.get("status_code")
        run.error_class = text(kind, MAX_NAME)
        run.error_status = status if isinstance(status, int) else None
        run.is_error_retryable = arguments.get("retryable") is not False

    def tool_called(self, run: Run, arguments: Arguments) -> Directive:
        """No tool runs before the disk says that it may have."""
        if not run.may_act():
            return BLOCK
        run.add_tool(arguments.get("tool_name", "?"))
        if not self.save(run) and self.records:
            try:
                self.records.note_gap()
            except OSError:
                return BLOCK
        return None

    def answer_written(self, run: Run, arguments: Arguments) -> None:
        if is_own_turn(run, arguments):
            answer = str(arguments["assistant_response"] or "")
            run.set_answer(answer)
            run.has_spoken |= bool(run.last_text) and answer.startswith(run.last_text)

    def turn_ended(self, run: Run, arguments: Arguments) -> None:
        if not is_own_turn(run, arguments):
            return
        if arguments["interrupted"]:
            run.turn_end = "interrupted"
        elif arguments["completed"] and not arguments.get("failed"):
            run.turn_end = "completed"
        else:
            run.turn_end = "unfinished"
        self.save(run)


def is_own_turn(run: Run, arguments: Arguments) -> bool:
    return arguments.get("turn_id") == run.turn


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def trim(newest_last: dict[str, Any], limit: int) -> None:
    while len(newest_last) > limit:
        del newest_last[next(iter(newest_last))]
