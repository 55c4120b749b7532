"""The headers that each sender puts on an event. Sent again, an event keeps its ID."""

from __future__ import annotations

import hmac
import time
from collections.abc import Callable

Sender = Callable[[str, str, bytes], dict[str, str]]


def signature(secret: str, signed: bytes) -> str:
    return hmac.new(secret.encode(), signed, "sha256").hexdigest()


def github(secret: str, event_id: str, body: bytes) -> dict[str, str]:
    return {
        "X-GitHub-Delivery": event_id,
        "X-GitHub-Event": "issues",
        "X-Hub-Signature-256": f"sha256={signature(secret, body)}",
    }


def gitlab(secret: str, event_id: str, _body: bytes) -> dict[str, str]:
    return {"Idempotency-Key": event_id, "X-Gitlab-Event": "Issue Hook", "X-Gitlab-Token": secret}


def n8n(secret: str, event_id: str, body: bytes) -> dict[str, str]:
    now = str(int(time.time()))
    return {
        "Idempotency-Key": event_id,
        "X-Request-ID": event_id,
        "X-Webhook-Timestamp": now,
        "X-Webhook-Signature-V2": signature(secret, f"{now}.".encode() + body),
    }


SENDERS: dict[str, Sender] = {"github": github, "gitlab": gitlab, "n8n": n8n}
