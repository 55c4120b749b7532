"""The real n8n, on loopback and in a folder of its own."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from demo import running
from real_hermes import free_port
from scripted_model import LOOPBACK, Json

WORKFLOWS = Path(__file__).parents[2] / "conf" / "n8n"
DEADLINE_S = 400

SWITCHED_OFF = [
    "N8N_COMMUNITY_PACKAGES_ENABLED",
    "N8N_DIAGNOSTICS_ENABLED",
    "N8N_DYNAMIC_BANNERS_ENABLED",
    "N8N_LICENSE_AUTO_RENEW_ENABLED",
    "N8N_TEMPLATES_ENABLED",
    "N8N_VERSION_NOTIFICATIONS_ENABLED",
    "N8N_VERSION_NOTIFICATIONS_WHATS_NEW_ENABLED",
]


def eventually(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.25)


def request(
    address: str, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
) -> tuple[int, bytes]:
    with contextlib.closing(http.client.HTTPConnection(address, timeout=DEADLINE_S)) as connection:
        headers = {"Content-Type": "application/json", **(headers or {})}
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()


class Workflow:
    """A shipped workflow, with the changes that a user would make in the editor."""

    def __init__(self, file: str, id: str) -> None:
        self.json: Json = json.loads((WORKFLOWS / file).read_text()) | {"id": id, "name": id}

    def node(self, name: str) -> Json:
        nodes: list[Json] = self.json["nodes"]
        return next(node for node in nodes if node["name"] == name)

    def replace(self, name: str, kind: str, version: float, **parameters: Any) -> None:
        self.node(name).update(
            type=f"n8n-nodes-base.{kind}", typeVersion=version, parameters=parameters
        )

    def use_credential(self, name: str, kind: str, id: str) -> None:
        self.node(name)["credentials"] = {kind: {"id": id, "name": id}}

    def take_items_by_webhook(self, example: str) -> None:
        """Puts the `items` of a POST to /webhook/ID in place of the example's one."""
        id = self.json["id"]
        answer = {"responseMode": "lastNode", "responseData": "allEntries"}
        self.replace("Start", "webhook", 2, httpMethod="POST", path=id, **answer)
        self.node("Start")["webhookId"] = id
        self.replace(example, "splitOut", 1, fieldToSplitOut="body.items")


class N8n:
    def __init__(self, folder: Path, proxy: str) -> None:
        """Whatever n8n asks of another host goes to `proxy`, which refuses it."""
        folder.mkdir()
        port = free_port()
        self.folder = folder
        self.log = folder / "n8n.log"
        self.address = f"{LOOPBACK}:{port}"
        self.env = dict.fromkeys(SWITCHED_OFF, "false") | {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "N8N_DISABLED_MODULES": "mcp-registry,instance-ai",
            "N8N_LISTEN_ADDRESS": LOOPBACK,
            "N8N_PORT": str(port),
            "N8N_RUNNERS_BROKER_LISTEN_ADDRESS": LOOPBACK,
            "HTTP_PROXY": proxy,
            "HTTPS_PROXY": proxy,
            "NO_PROXY": f"{LOOPBACK},localhost",
        }

    def cli(self, *arguments: str, **variables: str) -> str:
        """All that the command prints. Its exit status says little, as most failures give 0."""
        return subprocess.run(
            [os.environ["N8N"], *arguments],
            env=self.environment(variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=DEADLINE_S,
        ).stdout

    def load(self, kind: str, objects: list[Json]) -> None:
        file = self.folder / f"{kind}.json"
        file.write_text(json.dumps(objects))
        output = self.cli(f"import:{kind}", f"--input={file}")
        assert f"Successfully imported {len(objects)} " in output, output

    def execute(self, id: str, **variables: str) -> Json:
        """Runs a workflow from its manual trigger, and returns the execution's `resultData`."""
        output = self.cli("execute", f"--id={id}", "--rawOutput", **variables)
        assert '{\n  "data"' in output, output
        execution, _ = json.JSONDecoder().raw_decode(output, output.index('{\n  "data"'))
        return dict(execution["data"]["resultData"])

    @contextlib.contextmanager
    def serving(self, published: list[str], **variables: str) -> Iterator[None]:
        for id in published:
            self.cli("publish:workflow", f"--id={id}")
        command, env = [os.environ["N8N"], "start"], self.environment(variables)
        with (
            self.log.open("wb") as log,
            running(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
        ):
            eventually(
                "n8n to start",
                lambda: "Editor is now" in self.log.read_text() or process.poll() is not None,
            )
            text = self.log.read_text()
            assert text.count("Activated workflow") == len(published), text
            yield

    def environment(self, variables: dict[str, str]) -> dict[str, str]:
        return self.env | {"N8N_RUNNERS_BROKER_PORT": str(free_port())} | variables
