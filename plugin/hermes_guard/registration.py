"""Gives Hermes the hooks and the adapter."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from agent.agent_runtime_helpers import strip_think_blocks
from gateway.platforms.webhook import WebhookAdapter
from gateway.session_context import get_session_env
from hermes_cli.config import load_config
from hermes_cli.plugins import VALID_HOOKS
from hermes_constants import get_hermes_home

from . import compatibility
from .adapter import TrackingAdapter
from .compatibility import stepping_aside
from .records import Records
from .tracker import Directive, Handler, Tracker

DATABASE = "hermes-guard-runs.db"


def register(context: Any) -> None:
    tracker = Tracker(visible_text)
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


def visible_text(content: str) -> str:
    return str(strip_think_blocks(None, content))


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
