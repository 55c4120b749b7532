"""The Hermes plugin that tells hermes-guard how each webhook event's agent run ended.

`registration`, `adapter` and `supervisor` are all that touch Hermes's insides. `tracker` follows
the runs, `run` judges one, `records` keeps them on disk, and `protocol` is what the guard may ask.
The guard's docs/plugin.md describes the whole.
"""

from __future__ import annotations

from typing import Any

from .compatibility import stepping_aside


def register(context: Any) -> None:
    """Hermes calls this in each of its processes. Only the gateway goes on to make an adapter."""
    with stepping_aside("runs are not tracked"):
        # Here, since on another Hermes the import itself may fail.
        from . import registration

        registration.register(context)
