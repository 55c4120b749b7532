"""Hermes's webhook adapter, with each run tracked. An event without a token is left to Hermes."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web
from gateway.platforms.base import MessageEvent, SendResult
from gateway.platforms.webhook import WebhookAdapter
from gateway.session_context import get_session_env
from hermes_cli.config import load_config
from hermes_cli.plugins import VALID_HOOKS
from hermes_constants import get_hermes_home

from . import compatibility, protocol
from .records import Records
from .run import MAX_ANSWER, Run, text
from .tracker import Directive, Handler, Tracker

log = logging.getLogger(__name__)

DATABASE = "hermes-guard-runs.db"
POLL_S = 0.05
# Hermes notices a new agent by polling, and cannot interrupt it before then.
STOP_DELAY_S = 0.5
# A run that has not obeyed a stop by then is ended all the same, and its tools are blocked.
STOP_TIMEOUT_S = 15
# The same, for one that cannot be told to stop since it is still waiting for a thread.
UNSTARTED_STOP_TIMEOUT_S = 600
# How many held-back texts of a run are remembered, and by how long a start.
MAX_HELD, HELD_START = 100, 10
# An event that Hermes has not taken up by then, though it has started, was dropped.
DISPATCH_TIMEOUT_S = 30


@dataclass
class Arrival:
    """A request with a token, while Hermes is handling it."""

    route: str
    token: str
    chat: str | None = None


@dataclass
class Session:
    """What the adapter needs of an open run, beyond its record."""

    source: Any
    # Hermes forgets a run's target after an hour, and then only logs its answer.
    target: dict[str, Any]
    # The one in which Hermes handles the event, and sends its answer.
    task: asyncio.Task[Any] | None = None
    first_post: str = ""
    held_starts: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_HELD))
    stop_sent_at: float | None = None


ARRIVAL: ContextVar[Arrival | None] = ContextVar("hermes_guard_arrival", default=None)


def register(context: Any, tracker: Tracker) -> None:
    handlers = tracker.handlers()
    compatibility.check_hooks([*handlers, "pre_gateway_dispatch"], VALID_HOOKS)
    compatibility.check_adapter(WebhookAdapter)
    for name, handler in handlers.items():
        context.register_hook(name, as_hook(tracker, handler))
    context.register_hook("pre_gateway_dispatch", as_dispatch_hook(tracker))
    context.register_platform(
        "webhook",
        "Webhook",
        lambda config: make_adapter(config, tracker),
        lambda: True,
        # Otherwise registering would switch the platform on, on every interface.
        is_connected=lambda _: False,
    )


def make_adapter(config: Any, tracker: Tracker) -> Any:
    """If this raised, Hermes would leave its webhook port closed."""
    with stepping_aside("runs are not tracked"):
        compatibility.check_runtime(load_config(), os.environ)
        if tracker.records is None:
            tracker.attach(Records(get_hermes_home() / DATABASE))
        return TrackingAdapter(config, tracker)
    return WebhookAdapter(config)


def as_hook(tracker: Tracker, handler: Handler) -> Callable[..., Directive]:
    def hook(**arguments: Any) -> Directive:
        with stepping_aside("a hook failed"):
            return tracker.handle(handler, get_session_env("HERMES_SESSION_CHAT_ID"), arguments)
        return None

    return hook


def as_dispatch_hook(tracker: Tracker) -> Callable[..., Directive]:
    def hook(event: Any, **_: Any) -> Directive:
        with stepping_aside("a hook failed"):
            run = tracker.by_chat(event.source.chat_id) if event.message_id else None
            if run and run.verdict:
                return {"action": "skip", "reason": "hermes-guard was told that this run has ended"}
            if run:
                run.is_dispatched, run.is_command = True, event.is_command()
                tracker.save(run)
        return None

    return hook


@contextlib.contextmanager
def stepping_aside(effect: str) -> Iterator[None]:
    """Logs an error of the plugin's, so that Hermes goes on as if there were no plugin."""
    try:
        yield
    except Exception as error:
        log.warning("hermes-guard: %s: %r", effect, error)


class TrackingAdapter(WebhookAdapter):  # type: ignore[misc]
    # Otherwise `delegate_task` outlives the run, and its result is dropped.
    supports_async_delivery = False

    def __init__(self, config: Any, tracker: Tracker) -> None:
        super().__init__(config)
        self.tracker = tracker
        self.instance = tracker.records.instance if tracker.records else ""
        self.sessions: dict[str, Session] = {}
        # The tokens of requests that may yet start a run.
        self.arriving: Counter[str] = Counter()
        self.last_seen_starting = 0.0

    # An event's way in.

    async def _handle_health(self, request: web.Request) -> web.Response:
        return self.marked(await super()._handle_health(request))

    async def _handle_webhook(self, request: web.Request) -> web.Response:
        route = request.match_info.get("route_name", "")
        if route == protocol.ROUTE:
            return await self.answer_guard(request)
        token = request.headers.get(protocol.TOKEN_HEADER)
        arrival = Arrival(route, token) if token else None
        # aiohttp handles a connection's requests in one context, so this is always set.
        ARRIVAL.set(arrival)
        if arrival is None:
            return await super()._handle_webhook(request)  # type: ignore[no-any-return]
        self.arriving[arrival.token] += 1
        try:
            response: web.Response = await super()._handle_webhook(request)
        finally:
            self.arriving -= Counter([arrival.token])
        with stepping_aside("an event is not tracked"):
            if arrival.chat and self.tracker.by_chat(arrival.chat):
                self.marked(response)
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
                    self.sessions[chat] = session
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
        session = self.sessions.get(event.source.chat_id)
        if session and event.message_id:
            session.task = asyncio.current_task()
        await super().on_processing_start(event)

    async def send(
        self, chat_id: str, content: str, reply_to: str | None = None, metadata: Any = None
    ) -> Any:
        """Only an answer reaches the route's target, so a run that is retried leaves no trace."""
        run, session = self.tracker.in_memory(chat_id), self.sessions.get(chat_id)
        if run and not self.is_answer(run, session):
            if session:
                run.held_back = text(content, MAX_ANSWER)
                session.held_starts.append(content.strip()[:HELD_START])
            return SendResult(success=True)
        if run is None or session is None or run.has_hook_failed:
            return await super().send(chat_id, content, reply_to, metadata)
        # After a failure Hermes tries the answer again, and at last sends an apology.
        if run.target == "failed" and session.first_post not in content:
            return SendResult(success=False, error="hermes-guard held back a notice")
        session.first_post = session.first_post or content[:200]
        return await self.post(run, session, content)

    def is_answer(self, run: Run, session: Session | None) -> bool:
        """A notice can come between the turn's end and its answer, but from another task."""
        if not run.may_post() or run.has_hook_failed:
            return run.may_post()
        return asyncio.current_task() is session.task if session else not self.is_draining()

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
                    self.end(run, is_cut=self.is_draining() and not has_finished(run, outcome))
        await super().on_processing_complete(event, outcome)

    async def wind_up(self, run: Run, outcome: Any) -> None:
        session = self.sessions.get(run.chat)
        if session and run.may_act() and not self.is_draining():
            if run.has_answered() and run.target == "none":
                # Hermes does not send again what it has streamed, or sent as a note along the way.
                answer = (run.answer or "").strip()
                if any(start and answer.startswith(start) for start in session.held_starts):
                    await self.post(run, session, answer)
                elif outcome.name != "SUCCESS":
                    run.target = "failed"
            # There is no telling an answer from an error, so it goes out as it would without us.
            if run.bypassed_hooks() and run.held_back and not run.has_hook_failed:
                await self.post(run, session, run.held_back)
        with stepping_aside("cannot read a run's cost"):
            rows = [await self.gateway_runner._session_db.get_session(id) for id in run.sessions]
            if rows and all(row["cost_status"] not in (None, "unknown") for row in rows):
                run.cost_usd = sum(float(row["estimated_cost_usd"] or 0) for row in rows)

    def end(self, run: Run, is_cut: bool = False) -> None:
        self.sessions.pop(run.chat, None)
        self.tracker.end(run, "shutdown" if is_cut else None)

    def is_draining(self) -> bool:
        return bool(getattr(self.gateway_runner, "_draining", False))

    # The guard's questions.

    async def answer_guard(self, request: web.Request) -> web.Response:
        try:
            question = protocol.Question.parse(await request.read())
        except (ValueError, RecursionError) as error:
            return self.marked(web.json_response({"error": str(error)[:200]}, status=400))
        for run in filter(None, map(self.tracker.by_token, question.collected)):
            self.tracker.erase_text(run)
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
        if getattr(self.gateway_runner, "_startup_restore_in_progress", False):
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
                await self.handle_message(MessageEvent(text="/stop", source=session.source))

        task = asyncio.create_task(send_stop())
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)

    def marked(self, response: web.Response) -> web.Response:
        response.headers[protocol.PLUGIN_HEADER] = protocol.mark(self.instance, self.is_draining())
        return response


def has_finished(run: Run, outcome: Any) -> bool:
    """Whether it has ended by itself, as runs do while Hermes drains."""
    if run.has_answered():
        return bool(outcome.name == "SUCCESS")
    return run.turn_end in ("completed", "unfinished")
