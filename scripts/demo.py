"""Show the guard before the real Hermes. Run scripts/demo, which first sets up what this needs."""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import hmac
import http.client
import json
import re
import secrets
import signal
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from real_hermes import free_port

ROUTE = "support-triage"
QUEUED_ROUTE = "reviews"
DEADLINE_S = 90
# Long enough for a run that should not happen to show in the count.
SETTLE_S = 1.0

CONFIG = """\
[listen]
address = "127.0.0.1:{port}"

[admin]
address = "127.0.0.1:{admin_port}"

[hermes]
webhook_url = "{webhook}"
api_url = "{api}"

[routes.{route}]
scheme = "hermes-v2"
secret = {{ file = "secret" }}
max_body = "64KiB"

[routes.{queued_route}]
scheme = "hermes-v2"
secret = {{ file = "queued-secret" }}
delivery = "queued"
"""


@dataclass(frozen=True)
class Event:
    id: str
    body: bytes
    secret: str
    timestamp: int

    def headers(self) -> dict[str, str]:
        signed = f"{self.timestamp}.".encode() + self.body
        mac = hmac.new(self.secret.encode(), signed, hashlib.sha256)
        return {
            "Content-Type": "application/json",
            "X-Request-ID": self.id,
            "X-Webhook-Timestamp": str(self.timestamp),
            "X-Webhook-Signature-V2": mac.hexdigest(),
        }


@contextlib.contextmanager
def running(command: list[str], **streams: Any) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own, so that Ctrl-C reaches only this script, which stops it in order.
    with subprocess.Popen(command, start_new_session=True, **streams) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def real_hermes(binary: Path, secret: str, queued_secret: str) -> Iterator[dict[str, str]]:
    """Yields the addresses and the home of a Hermes that has the guard's plugin."""
    routes = {
        ROUTE: {"secret": secret, "prompt": "Triage: {subject}", "deliver": "log"},
        QUEUED_ROUTE: {
            "secret": queued_secret,
            "prompt": "Review: {subject}",
            "deliver": "github_comment",
            "deliver_extra": {"repo": "example/example", "pr_number": "1"},
        },
    }
    script = str(Path(__file__).with_name("real_hermes.py"))
    command = [sys.executable, script, "--until-eof", "--routes", json.dumps(routes)]
    command += ["--api-key", secrets.token_hex(16), "--plugin-from", str(binary.resolve())]
    with running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        line = process.stdout.readline() if process.stdout else b""
        if not line:
            sys.exit("Hermes did not start")
        yield json.loads(line)


@contextlib.contextmanager
def guard(binary: Path, config: Path, log: Path) -> Iterator[str]:
    """Yields the guard's public address."""
    command = [str(binary), "--config", str(config), "run"]
    with log.open("wb") as stderr, running(command, stderr=stderr) as process:
        deadline = time.monotonic() + DEADLINE_S
        while not re.search(r"\bready\b", text := log.read_text()):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The guard did not start:\n{text}")
            time.sleep(0.05)
        yield re.findall(r"(?<!admin )listening address=(\S+)", text)[0]


@contextlib.contextmanager
def console(binary: Path, config: Path) -> Iterator[str]:
    """Yields the console's URL."""
    command = [str(binary), "--config", str(config), "console", "--address", "127.0.0.1:0"]
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        url = process.stdout.readline() if process.stdout else b""
        if not url:
            sys.exit("The console did not start")
        yield url.decode().strip()


def post(address: str, tls: ssl.SSLContext, event: Event, route: str = ROUTE) -> tuple[int, str]:
    connection = http.client.HTTPSConnection(address, context=tls, timeout=DEADLINE_S)
    with contextlib.closing(connection):
        connection.request("POST", f"/webhooks/{route}", event.body, event.headers())
        response = connection.getresponse()
        answer = json.load(response)
        return response.status, answer.get("status") or answer["reason"]


def agent_runs(model_url: str, at_least: int) -> int:
    time.sleep(SETTLE_S)
    deadline = time.monotonic() + DEADLINE_S
    while True:
        connection = http.client.HTTPConnection(urlsplit(model_url).netloc, timeout=DEADLINE_S)
        with contextlib.closing(connection):
            connection.request("GET", "/runs")
            runs = len(json.load(connection.getresponse()))
        if runs >= at_least or time.monotonic() > deadline:
            return runs
        time.sleep(0.1)


def show_events(address: str, tls: ssl.SSLContext, secret: str, model_url: str) -> bool:
    """Returns whether every answer and count was as promised."""
    genuine = Event("ticket-1", b'{"subject": "The printer is on fire"}', secret, int(time.time()))
    huge = json.dumps({"subject": "x" * 100_000}).encode()
    cases = [
        ("genuine", "signed with the route's secret", genuine, 202),
        ("repeated", "the sender's retry, same ID", genuine, 200),
        ("replayed", "captured, sent with a new ID", replace(genuine, id="ticket-2"), 409),
        ("forged", "signed with a guessed secret", replace(genuine, secret="guess"), 401),
        ("oversize", "signed, but over max_body", replace(genuine, id="ticket-3", body=huge), 413),
    ]
    print(f"\n{'EVENT':<42}{'ANSWER':<20}AGENT RUNS SO FAR")
    as_promised = True
    for name, story, event, expected in cases:
        status, word = post(address, tls, event)
        runs = agent_runs(model_url, at_least=1)
        print(f"{name:<10}{story:<32}{status} {word:<16}{runs}", flush=True)
        as_promised &= status == expected and runs == 1
    return as_promised


def show_retry(deliveries: list[str], home: Path) -> bool:
    """Prints each change of the queued event. Returns whether it ended as promised."""
    print(f"\n{'STATE':<12}{'RUN':<12}DETAIL")
    seen: list[tuple[str, str, str]] = []
    deadline = time.monotonic() + DEADLINE_S
    while time.monotonic() < deadline:
        row = json.loads(subprocess.check_output([*deliveries, "--json"]))[0]
        run = row["run"] or {"state": "-", "answer": None, "final": False}
        now = (row["state"], run["state"], run["answer"] or row["detail"])
        if now not in seen[-1:] and (row["state"] == "delivered" or row["detail"]):
            seen.append(now)
            print("{:<12}{:<12}{}".format(*now), flush=True)
        if run["final"]:
            break
        time.sleep(0.1)
    comments = (home / "comments").read_text().splitlines() if (home / "comments").exists() else []
    print(f"\nComments on the pull request: {comments}")
    return run["state"] == "succeeded" and run["retries"] == 1 and comments == ["Looks good."]


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--guard", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--once", action="store_true", help="exit after the events")
    args = parser.parse_args()
    for signum in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.default_int_handler)

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="guard-demo-")))
        config, log = folder / "guard.toml", folder / "guard.log"
        secret, queued_secret = secrets.token_hex(32), secrets.token_hex(32)
        (folder / "secret").write_text(secret)
        (folder / "queued-secret").write_text(queued_secret)
        print("Starting the real Hermes, with a scripted model that counts its runs...", flush=True)
        hermes = stack.enter_context(real_hermes(args.guard, secret, queued_secret))
        ports = {"port": free_port(), "admin_port": free_port()}
        config.write_text(CONFIG.format(route=ROUTE, queued_route=QUEUED_ROUTE, **ports, **hermes))
        address = stack.enter_context(guard(args.guard, config, log))
        print(f"https://{address} (the guard) -> {hermes['webhook']} (Hermes)")

        tls = ssl.create_default_context(cafile=folder / "state" / "self-signed.crt")
        # Python 3.13 asks for extensions that a self-signed certificate has no use for.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        as_promised = show_events(address, tls, secret, hermes["model"])

        print("\nNow a pull request is queued, and the model's provider fails on its first run.")
        body = b'{"subject": "Fix the printer [[flaky:1]] [[say:Looks good.]]"}'
        post(address, tls, Event("pr-1", body, queued_secret, int(time.time())), QUEUED_ROUTE)
        deliveries = [str(args.guard), "--config", str(config), "deliveries", "list", QUEUED_ROUTE]
        if not (show_retry(deliveries, Path(hermes["home"])) and as_promised):
            print(f"\nThat is not as promised. The guard's log:\n{log.read_text()}")
            return 1
        url = stack.enter_context(console(args.guard, config))
        print(f"\nThe console, with these events in its history:\n  {url}", flush=True)
        if args.once:
            return 0

        (folder / "event.json").write_text('{"subject": "Sent by hand"}')
        print(
            "\nServing until Ctrl-C. In another terminal, try:\n"
            f"  export HERMES_GUARD_CONFIG={config}\n"
            f"  {args.guard.resolve()} send {ROUTE} --body {folder / 'event.json'}\n"
            f"  {args.guard.resolve()} history --follow\n"
            f"  curl {hermes['model']}/runs\n"
            f"  curl http://127.0.0.1:{ports['admin_port']}/metrics\n"
            f"  tail -f {log}",
            flush=True,
        )
        with contextlib.suppress(KeyboardInterrupt):
            signal.pause()
        return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
