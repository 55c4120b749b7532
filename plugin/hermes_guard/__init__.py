"""The Hermes plugin that tells hermes-guard how each webhook event's agent run ended.

`adapter` replaces Hermes's webhook adapter, and is all that touches Hermes's insides. `tracker`
follows the runs, `run` judges one, `records` keeps them on disk, and `protocol` is what the guard
may ask. The guard's docs/plugin.md describes the whole.
"""

from __future__ import annotations

import logging
from typing import Any

from .tracker import Tracker

log = logging.getLogger(__name__)


def register(context: Any) -> None:
    """Hermes calls this in each of its processes. Only the gateway goes on to make an adapter."""
    try:
        from . import adapter

        adapter.register(context, Tracker())
    except Exception as error:
        log.warning("hermes-guard: stepping aside, so runs are not tracked: %r", error)
