"""The real Hermes with its default limits, the guard before it, and n8n with our workflows."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import real_hermes
from demo import guard, running
from n8n import N8n, Workflow, request
from scripted_model import LOOPBACK, Json

ROUTES = ["direct", "queued", "held"]

CONFIG = """\
[listen]
address = "127.0.0.1:{port}"

[admin]
address = "127.0.0.1:{admin_port}"

[hermes]
webhook_url = "{webhook}"
api_url = "{api}"
home = "{home}"
api_key = {{ hermes = true }}

[defaults]
scheme = "hermes-v2"
secret = {{ hermes = true }}
rate = "20/min"
burst = 10

[routes.direct]
max_body = "1KiB"

[routes.queued]
delivery = "queued"
callback = {{ url = "http://{n8n}/webhook/done", secret = {{ file = "callback-secret" }} }}

[routes.held]
delivery = "queued"

[clients.n8n]
key = {{ file = "n8n-key" }}
max_wait = "4min"
"""


class Sink(ThreadingHTTPServer):
    """Notes what the callback workflow hands to each of its two last nodes."""

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), SinkHandler)
        self.received: list[tuple[str, Json]] = []


class SinkHandler(BaseHTTPRequestHandler):
    server: Sink

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.append((self.path, json.loads(body)))
        self.send_response(204)
        self.end_headers()


class Rig:
    """All that it starts ends with `stack`."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="guard-n8n-")))
        self.binary, self.config = Path(os.environ["HERMES_GUARD"]), self.folder / "guard.toml"
        self.keys = {name: secrets.token_hex(32) for name in [*ROUTES, "callback", "client"]}
        self.hermes = self.start_hermes(stack)
        self.n8n = N8n(self.folder / "n8n", proxy=self.hermes["model"])
        self.url = self.start_guard(stack)
        self.certificate = str(self.folder / "state" / "self-signed.crt")
        self.sink = stack.enter_context(Sink())
        threading.Thread(target=self.sink.serve_forever, daemon=True).start()
        stack.callback(self.sink.shutdown)

    def start_hermes(self, stack: contextlib.ExitStack) -> Json:
        route = {"prompt": "Triage: {subject}", "deliver": "log"}
        routes = {name: route | {"secret": self.keys[name]} for name in ROUTES}
        command = [sys.executable, real_hermes.__file__, "--until-eof"]
        command += ["--routes", json.dumps(routes), "--api-key", secrets.token_hex(16)]
        command += ["--plugin-from", str(self.binary)]
        process = stack.enter_context(
            running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert process.stdout
        return dict(json.loads(process.stdout.readline()))

    def start_guard(self, stack: contextlib.ExitStack) -> str:
        secret = base64.b64encode(self.keys["callback"].encode()).decode()
        (self.folder / "callback-secret").write_text(f"whsec_{secret}")
        (self.folder / "n8n-key").write_text(self.keys["client"])
        ports = {"port": real_hermes.free_port(), "admin_port": real_hermes.free_port()}
        self.config.write_text(CONFIG.format(n8n=self.n8n.address, **ports, **self.hermes))
        stack.enter_context(guard(self.binary, self.config, self.folder / "guard.log"))
        return f"https://localhost:{ports['port']}"

    def credentials(self) -> list[Json]:
        def credential(id: str, kind: str, field: str) -> Json:
            return {"id": id, "name": id, "type": kind, "data": {field: self.keys[id]}}

        signing = [credential(id, "crypto", "hmacSecret") for id in [*ROUTES, "callback"]]
        return [*signing, credential("client", "httpBearerAuth", "token")]

    def sender(self, id: str, route: str) -> Workflow:
        workflow = Workflow("signed-webhook.json", id)
        workflow.use_credential("Sign", "crypto", route)
        workflow.node("Send")["parameters"]["url"] = f"{self.url}/webhooks/{route}"
        return workflow

    def asker(self, id: str) -> Workflow:
        workflow = Workflow("api-call.json", id)
        workflow.use_credential("Ask", "httpBearerAuth", "client")
        workflow.node("Ask")["parameters"]["url"] = f"{self.url}/v1/responses"
        return workflow

    def receiver(self, id: str) -> Workflow:
        workflow = Workflow("run-callback.json", id)
        workflow.use_credential("Sign", "crypto", "callback")
        post = {"method": "POST", "sendBody": True, "specifyBody": "json"}
        for name, path in [("Use the answer", "answer"), ("Handle the failure", "failure")]:
            url = f"http://{LOOPBACK}:{self.sink.server_port}/{path}"
            workflow.replace(name, "httpRequest", 4.2, url=url, jsonBody="={{ $json }}", **post)
        return workflow

    def cli(self, *arguments: str) -> str:
        command = [str(self.binary), "--config", str(self.config), *arguments]
        return subprocess.check_output(command, text=True)

    def deliveries(self, route: str) -> list[Json]:
        return list(json.loads(self.cli("deliveries", "list", route, "--json", "--limit", "1000")))

    def runs(self, text: str) -> int:
        """How many runs of the agent had `text` in their prompt."""
        return sum(text in prompt for prompt in self.ask_model("/runs"))

    def ask_model(self, page: str) -> list[str]:
        _, body = request(self.hermes["model"].removeprefix("http://"), page)
        return list(json.loads(body))
