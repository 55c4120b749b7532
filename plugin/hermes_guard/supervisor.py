"""Answers the guard's questions, and ends the runs that are stopped or that Hermes has dropped."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from gateway.platforms.base import MessageEvent

from . import protocol
from .run import Run
from .tracker import Tracker

POLL_S = 0.05
# Hermes notices a new agent by polling, and cannot interrupt it before then.
STOP_DELAY_S = 0.5
# A run that has not obeyed a stop by then is ended all the same, and its tools are blocked.
STOP_TIMEOUT_S = 15
# The same, for one that cannot be told to stop since it is still waiting for a thread.
UNSTARTED_STOP_TIMEOUT_S = 600
# An event that Hermes has not taken up by then, though it has started, was dropped.
DISPATCH_TIMEOUT_S = 30


@dataclass
class Session:
    """What the adapter needs of an open run, beyond its record."""

    source: Any
    # Hermes forgets a run's target after an hour, and then only logs its answer.
    target: dict[str, Any]
    # The one in which Hermes handles the event, and sends its answer.
    task: asyncio.Task[Any] | None = None
    first_post: str = ""
    stop_sent_at: float | None = None


class Supervisor:
    def __init__(self, adapter: Any, tracker: Tracker) -> None:
        self.adapter, self.tracker = adapter, tracker
        self.instance = tracker.records.instance if tracker.records else ""
        # By chat ID.
        self.sessions: dict[str, Session] = {}
        # The tokens of requests that may yet start a run.
        self.arriving: Counter[str] = Counter()
        self.last_seen_starting = 0.0

    def end(self, run: Run, is_cut: bool = False) -> None:
        self.sessions.pop(run.chat, None)
        self.tracker.end(run, "shutdown" if is_cut else None)

    def is_draining(self) -> bool:
        return bool(getattr(self.adapter.gateway_runner, "_draining", False))

    async def answer(self, request: web.Request) -> web.Response:
        try:
            question = protocol.Question.parse(await request.read())
        except (ValueError, RecursionError) as error:
            return self.marked(web.json_response({"error": str(error)[:200]}, status=400))
        self.tracker.erase_text(filter(None, map(self.tracker.by_token, question.collected)))
        for run in filter(None, map(self.tracker.by_token, question.stop)):
            if not run.verdict and run.stop_asked_at is None:
                run.stop_asked_at = time.time()
                self.tracker.save(run)
        runs = {token: self.tracker.by_token(token) for token in question.runs}
        deadline = time.monotonic() + question.wait_s
        while True:
            self.enforce_deadlines()
            has_news = any(run and run.verdict for run in runs.values())
            # A request that is held would delay Hermes's shutdown.
            if has_news or self.is_draining() or time.monotonic() >= deadline:
                break
            await asyncio.sleep(POLL_S)
        return self.marked(web.json_response({"runs": self.reports(runs)}))

    def reports(self, runs: dict[str, Run | None]) -> dict[str, Any]:
        """A run that is left out is one of which there is nothing to say yet."""
        ended = [(token, run, run.verdict) for token, run in runs.items() if run and run.verdict]
        reports: dict[str, Any] = {
            token: protocol.report(run, verdict)
            for token, run, verdict in ended[: protocol.MAX_ENDED]
        }
        for token, run in runs.items():
            if run and not run.verdict:
                reports[token] = protocol.progress(run)
            elif not run and token not in self.arriving and not self.tracker.by_token(token):
                reports[token] = None
        return reports

    def enforce_deadlines(self) -> None:
        now = time.time()
        if getattr(self.adapter.gateway_runner, "_startup_restore_in_progress", False):
            self.last_seen_starting = now
        for run in list(self.tracker.open.values()):
            waited = now - max(run.accepted_at, self.last_seen_starting)
            if not run.is_dispatched and waited > DISPATCH_TIMEOUT_S:
                self.end(run)
            elif run.stop_asked_at is not None:
                self.press_stop(run, now - run.stop_asked_at, now)

    def press_stop(self, run: Run, waited: float, now: float) -> None:
        """Before a run has a thread, `/stop` would end it only on paper, and it would run later."""
        session = self.sessions.get(run.chat)
        if session is None or (run.turn is None and not run.has_hook_failed):
            if waited > UNSTARTED_STOP_TIMEOUT_S:
                self.end(run)
            return
        if session.stop_sent_at is not None:
            if now - session.stop_sent_at > STOP_TIMEOUT_S:
                self.end(run)
            return
        session.stop_sent_at = now

        async def send_stop() -> None:
            await asyncio.sleep(STOP_DELAY_S)
            if not run.verdict:
                await self.adapter.handle_message(MessageEvent(text="/stop", source=session.source))

        task = asyncio.create_task(send_stop())
        self.adapter._background_tasks.add(task)
        task.add_done_callback(self.adapter._background_tasks.discard)

    def marked(self, response: web.Response) -> web.Response:
        response.headers[protocol.PLUGIN_HEADER] = protocol.mark(self.instance, self.is_draining())
        return response
