"""The real Hermes with the guard before it, and what the senders' tests ask of both."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import real_hermes
from demo import guard, running
from real_hermes import free_port
from scripted_model import LOOPBACK, Json

DEADLINE_S = 120

CONFIG = """\
listen.address = "127.0.0.1:{port}"
admin.address = "127.0.0.1:{admin_port}"
hermes = {{ webhook_url = "{webhook}", home = "{home}" }}
defaults = {{ secret = {{ hermes = true }}, rate = "off" }}
routes.settle = {{ scheme = "hermes-v2", delivery = "queued" }}
"""


def eventually(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.1)


def call(address: str, method: str, path: str, body: Any = None, **headers: str) -> bytes:
    """Sends JSON, and returns the body of an answer that must be a 2xx."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=DEADLINE_S)) as connection:
        content = None if body is None else json.dumps(body)
        connection.request(method, path, content, {"Content-Type": "application/json", **headers})
        response = connection.getresponse()
        answer = response.read()
        assert response.status // 100 == 2, f"{method} {path}: {response.status} {answer!r}"
        return answer


def await_serving(process: subprocess.Popen[bytes], log: Path, address: str, path: str) -> None:
    def answers() -> bool:
        assert process.poll() is None, log.read_text()
        try:
            call(address, "GET", path)
        except (OSError, AssertionError):
            return False
        return True

    eventually(f"{address} to serve", answers)


class Guarded:
    """All that it starts ends with `stack`.

    `routes` has each route's settings in the guard. `prompt` is every route's in Hermes: a
    subject in angle brackets, by which runs are found, and then what is counted of each.
    """

    def __init__(self, stack: contextlib.ExitStack, routes: dict[str, str], prompt: str) -> None:
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="guarded-")))
        self.binary, self.config = Path(os.environ["HERMES_GUARD"]), self.folder / "guard.toml"
        # In the form that Basic authentication needs, which suits the other schemes too.
        self.secrets = {name: f"{name}:{secrets.token_hex(32)}" for name in [*routes, "settle"]}
        self.prompts = dict.fromkeys(routes, prompt) | {"settle": "<{id}> settled;"}
        self.hermes_port = free_port()
        self.hermes_stack = stack.enter_context(contextlib.ExitStack())
        self.earlier_runs: list[str] = []
        self.start_hermes()

        self.port = free_port()
        text = CONFIG.format(port=self.port, admin_port=free_port(), **self.hermes)
        text += "".join(f"routes.{name} = {{ {keys} }}\n" for name, keys in routes.items())
        self.config.write_text(text)
        stack.enter_context(guard(self.binary, self.config, self.folder / "guard.log"))
        self.certificate = (self.folder / "state" / "self-signed.crt").read_text()

    def start_hermes(self) -> None:
        routes = {
            name: {"secret": secret, "prompt": self.prompts[name], "deliver": "log"}
            for name, secret in self.secrets.items()
        }
        command = [sys.executable, real_hermes.__file__, "--until-eof", "--reuse-home"]
        command += ["--home", str(self.folder / "hermes"), "--webhook-port", str(self.hermes_port)]
        command += ["--routes", json.dumps(routes), "--api-key", secrets.token_hex(16)]
        command += ["--rate-limit", "1000"]
        process = self.hermes_stack.enter_context(
            running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert process.stdout
        self.hermes: Json = json.loads(process.stdout.readline())

    def stop_hermes(self) -> None:
        self.earlier_runs = self.all_runs()
        self.hermes_stack.close()

    def url(self, route: str) -> str:
        return f"https://{LOOPBACK}:{self.port}/webhooks/{route}"

    def cli(self, *arguments: str, stdin: str = "") -> Any:
        command = [str(self.binary), "--config", str(self.config), *arguments, "--json"]
        return json.loads(subprocess.check_output(command, input=stdin, text=True))

    def all_runs(self) -> list[str]:
        model = self.hermes["model"].removeprefix("http://")
        return [*self.earlier_runs, *json.loads(call(model, "GET", "/runs"))]

    def runs(self, subject: str) -> Counter[str]:
        found = (re.search(f"<{subject}> (.*?);", prompt) for prompt in self.all_runs())
        return Counter(match[1] for match in found if match)

    def final_runs(self, subject: str, at_least: int) -> Counter[str]:
        """Waits for that many runs, and then until any further one would have begun."""
        eventually(f"{at_least} runs of {subject}", lambda: self.runs(subject).total() >= at_least)
        unsent = ["deliveries", "list", "--state", "waiting,sending"]
        eventually("the queues to empty", lambda: not self.cli(*unsent))
        # Hermes answers before it runs. Once a later event has run, an earlier one would have.
        last = secrets.token_hex(8)
        self.cli("send", "settle", "--body", "-", stdin=json.dumps({"id": last}))
        eventually("a later event to run", lambda: self.runs(last))
        return self.runs(subject)
