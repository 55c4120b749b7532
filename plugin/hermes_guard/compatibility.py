"""Whether this Hermes is built as the plugin expects, and what the plugin does if it is not."""

from __future__ import annotations

import contextlib
import inspect
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

log = logging.getLogger(__name__)

# The methods that the plugin overrides, each with its first parameters.
OVERRIDDEN = {
    "_handle_health": ["request"],
    "_handle_webhook": ["request"],
    "_record_delivery_id": ["delivery_id", "now"],
    "build_source": ["chat_id"],
    "handle_message": ["event"],
    "on_processing_complete": ["event", "outcome"],
    "on_processing_start": ["event"],
    "send": ["chat_id", "content", "reply_to", "metadata"],
}
# An event must pass through these on its way to the agent.
DISPATCH = {"_record_delivery_id", "build_source", "handle_message", "_delivery_info"}


class UnknownHermes(Exception):
    pass


@contextlib.contextmanager
def stepping_aside(effect: str) -> Iterator[None]:
    """Logs an error of the plugin's, so that Hermes goes on as if there were no plugin."""
    try:
        yield
    except Exception as error:
        log.warning("hermes-guard: %s: %r", effect, error)


def check_adapter(adapter: type) -> None:
    for name, expected in OVERRIDDEN.items():
        method = getattr(adapter, name, None)
        found = list(inspect.signature(method).parameters)[1:] if callable(method) else []
        if found[: len(expected)] != expected:
            raise UnknownHermes(f"its webhook adapter has no {name}({', '.join(expected)})")
    handler = inspect.unwrap(inspect.getattr_static(adapter, "_handle_webhook"))
    if missing := DISPATCH - set(handler.__code__.co_names):
        raise UnknownHermes(f"its webhooks do not go through {', '.join(sorted(missing))}")


def check_hooks(needed: Iterable[str], offered: Iterable[str]) -> None:
    if missing := set(needed) - set(offered):
        raise UnknownHermes(f"it has no hook {', '.join(sorted(missing))}")


def check_runtime(config: dict[str, Any], environment: Mapping[str, str]) -> None:
    """An agent that runs elsewhere fires no hooks, so its run would seem safe to repeat."""
    gateway = config.get("gateway")
    in_config = gateway.get("proxy_url") if isinstance(gateway, dict) else None
    if environment.get("GATEWAY_PROXY_URL", "").strip() or str(in_config or "").strip():
        raise UnknownHermes("it is in proxy mode, so its agents run elsewhere")
    model = config.get("model")
    settings = model if isinstance(model, dict) else {}
    for key in ("openai_runtime", "api_mode"):
        if str(settings.get(key)).strip().lower() == "codex_app_server":
            raise UnknownHermes("its runtime, codex_app_server, does not report tools")
