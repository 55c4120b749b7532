"""Hermes's webhook adapter, with each run tracked. An event without a token is left to Hermes."""

from __future__ import annotations

import asyncio
import os
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from gateway.platforms.base import SendResult
from gateway.platforms.webhook import WebhookAdapter
from gateway.response_filters import is_intentional_silence_response
from hermes_cli.config import load_config

from . import compatibility, protocol
from .compatibility import stepping_aside
from .run import MAX_ANSWER, Run, text
from .supervisor import Session, Supervisor
from .tracker import Tracker


@dataclass
class Arrival:
    """A request with a token, while Hermes is handling it."""

    route: str
    token: str
    chat: str | None = None


ARRIVAL: ContextVar[Arrival | None] = ContextVar("hermes_guard_arrival", default=None)


class TrackingAdapter(WebhookAdapter):  # type: ignore[misc]
    # Otherwise `delegate_task` outlives the run, and its result is dropped.
    supports_async_delivery = False

    def __init__(self, config: Any, tracker: Tracker) -> None:
        super().__init__(config)
        self.tracker = tracker
        self.supervisor = Supervisor(self, tracker)

    # An event's way in.

    async def _handle_health(self, request: web.Request) -> web.Response:
        return self.supervisor.marked(await super()._handle_health(request))

    async def _handle_webhook(self, request: web.Request) -> web.Response:
        route = request.match_info.get("route_name", "")
        if route == protocol.ROUTE:
            return await self.supervisor.answer(request)
        token = request.headers.get(protocol.TOKEN_HEADER)
        arrival = Arrival(route, token) if token else None
        # aiohttp handles a connection's requests in one context, so this is always set.
        ARRIVAL.set(arrival)
        if arrival is None:
            return await super()._handle_webhook(request)  # type: ignore[no-any-return]
        self.supervisor.arriving[arrival.token] += 1
        try:
            response: web.Response = await super()._handle_webhook(request)
        finally:
            self.supervisor.arriving -= Counter([arrival.token])
        with stepping_aside("an event is not tracked"):
            if arrival.chat and self.tracker.by_chat(arrival.chat):
                self.supervisor.marked(response)
        return response

    def _record_delivery_id(self, delivery_id: str, now: float) -> bool:
        """Hermes forgets IDs at a restart, when the retry of a lost answer would run again."""
        with stepping_aside("an event is not tracked"):
            if arrival := ARRIVAL.get():
                arrival.chat = f"webhook:{arrival.route}:{delivery_id}"
                if self.tracker.by_chat(arrival.chat):
                    return False
        return bool(super()._record_delivery_id(delivery_id, now))

    def build_source(self, *args: Any, **kwargs: Any) -> Any:
        """Hermes calls this once it is sure to run the event, and before its 202."""
        source = super().build_source(*args, **kwargs)
        with stepping_aside("an event is not tracked"):
            arrival, chat = ARRIVAL.get(), source.chat_id
            if arrival and arrival.chat == chat and not self.tracker.in_memory(chat):
                # Hermes reads these settings anew for each run.
                compatibility.check_runtime(load_config(), os.environ)
                session = Session(source, self._delivery_info[chat])
                self.tracker.begin(chat, arrival.token)
                if self.tracker.in_memory(chat):
                    self.supervisor.sessions[chat] = session
        return source

    async def handle_message(self, event: Any) -> None:
        """After a crash Hermes resumes a run with an empty prompt. Retries are the guard's job."""
        with stepping_aside("a resumed run was let through"):
            run = self.tracker.by_chat(event.source.chat_id) if event.internal else None
            if run and not (run.may_act() and self.tracker.in_memory(run.chat)):
                await super().on_processing_complete(event, None)
                return
        await super().handle_message(event)

    # The run's way out.

    async def on_processing_start(self, event: Any) -> None:
        session = self.supervisor.sessions.get(event.source.chat_id)
        if session and event.message_id:
            session.task = asyncio.current_task()
        await super().on_processing_start(event)

    async def send(
        self, chat_id: str, content: str, reply_to: str | None = None, metadata: Any = None
    ) -> Any:
        """Only an answer reaches the route's target, so a run that is retried leaves no trace."""
        run, session = self.tracker.in_memory(chat_id), self.supervisor.sessions.get(chat_id)
        if run and not self.is_answer(run, session):
            if session:
                run.held_back = text(content, MAX_ANSWER)
            return SendResult(success=True)
        if run is None or session is None or run.has_hook_failed:
            return await super().send(chat_id, content, reply_to, metadata)
        # After a failure Hermes tries the answer again, and at last sends an apology.
        if run.target == "failed" and session.first_post not in content:
            return SendResult(success=False, error="hermes-guard held back a notice")
        # Hermes marks its last message. After a streamed answer it may send just a footer.
        is_last = bool(metadata and metadata.get("notify"))
        if run.target == "none" and run.answer and not is_last and run.answer[:50] not in content:
            session.first_post = run.answer[:200]
            if not (result := await self.post(run, session, run.answer)).success:
                return result
        session.first_post = session.first_post or content[:200]
        return await self.post(run, session, content)

    def is_answer(self, run: Run, session: Session | None) -> bool:
        """A notice can come between the turn's end and its answer, but from another task."""
        if not run.may_post() or run.has_hook_failed:
            return run.may_post()
        if session is None:
            return not self.supervisor.is_draining()
        return asyncio.current_task() is session.task

    async def post(self, run: Run, session: Session, content: str) -> Any:
        run.target = "unknown"
        self.tracker.save(run)
        was_forgotten = run.chat not in self._delivery_info
        self._delivery_info.setdefault(run.chat, session.target)
        try:
            result = await super().send(run.chat, content)
        finally:
            if was_forgotten:
                self._delivery_info.pop(run.chat, None)
        run.target = "sent" if result.success else "failed"
        self.tracker.save(run)
        return result

    async def on_processing_complete(self, event: Any, outcome: Any) -> None:
        with stepping_aside("cannot end a run"):
            run = self.tracker.in_memory(event.source.chat_id)
            # This also fires for `/stop`, and for an event that is held back while Hermes starts.
            if run and not run.verdict and run.is_dispatched and event.message_id:
                try:
                    await self.wind_up(run, outcome)
                finally:
                    is_cut = self.supervisor.is_draining() and not has_finished(run, outcome)
                    self.supervisor.end(run, is_cut)
        await super().on_processing_complete(event, outcome)

    async def wind_up(self, run: Run, outcome: Any) -> None:
        session = self.supervisor.sessions.get(run.chat)
        is_unposted = run.may_act() and run.target == "none" and not run.has_hook_failed
        if session and is_unposted:
            if not run.has_answered():
                # With no way to tell an answer from an error, it goes out as it would have.
                if run.bypassed_hooks() and run.held_back and not self.supervisor.is_draining():
                    await self.post(run, session, run.held_back)
            elif outcome.name != "SUCCESS":
                run.target = "none" if self.supervisor.is_draining() else "failed"
            elif run.answer and not is_intentional_silence_response(run.answer):
                # Hermes does not send again what it has streamed, or sent as a note along the way.
                await self.post(run, session, run.answer)
        with stepping_aside("cannot read a run's cost"):
            rows = [await self.gateway_runner._session_db.get_session(id) for id in run.sessions]
            if rows and all(row["cost_status"] not in (None, "unknown") for row in rows):
                run.cost_usd = sum(float(row["estimated_cost_usd"] or 0) for row in rows)


def has_finished(run: Run, outcome: Any) -> bool:
    """Whether it has ended by itself, as runs do while Hermes drains."""
    if run.has_answered():
        return bool(outcome.name == "SUCCESS")
    return run.turn_end in ("completed", "unfinished")
