"""The real Gitea, on loopback and in a folder of its own."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import secrets
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from demo import running
from guarded import await_serving, call, eventually
from real_hermes import free_port
from scripted_model import LOOPBACK

OWNER, COLLEAGUE = "owner", "colleague"
NOBODY = 65534

CONFIG = """\
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
"""


class Sent(NamedTuple):
    """A line of Gitea's own log of deliveries."""

    id: str
    event: str
    payload: str
    status: int


class Gitea:
    """It trusts only `certificate`, and ends with `stack`."""

    def __init__(self, stack: contextlib.ExitStack, certificate: str) -> None:
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gitea-")))
        port, self.password = free_port(), secrets.token_hex(16)
        self.address = f"{LOOPBACK}:{port}"
        config, roots, log = (self.folder / name for name in ["app.ini", "roots.pem", "gitea.out"])
        config.write_text(CONFIG.format(port=port, folder=self.folder))
        roots.write_text(certificate)
        # A copy, since its user may not reach the original's folder.
        binary = shutil.copy(os.environ["GITEA"], self.folder / "gitea")
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "SSL_CERT_FILE": str(roots)}
        options: dict[str, Any] = {"cwd": self.folder, "env": env}
        # Gitea does not run as root.
        if os.geteuid() == 0:
            for path in [self.folder, config]:
                os.chown(path, NOBODY, NOBODY)
            options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}

        command = [str(binary), "--work-path", str(self.folder), "--config", str(config)]
        subprocess.check_output([*command, "migrate"], **options)
        for user in [OWNER, COLLEAGUE]:
            create = [*command, "admin", "user", "create", "--must-change-password=false"]
            create += ["--username", user, "--email", f"{user}@example.com"]
            subprocess.check_output([*create, "--password", self.password], **options)
        output = stack.enter_context(log.open("wb"))
        web = running([*command, "web"], stdout=output, stderr=output, **options)
        await_serving(stack.enter_context(web), log, self.address, "/api/healthz")

    def api(self, method: str, path: str, **body: Any) -> Any:
        login = base64.b64encode(f"{OWNER}:{self.password}".encode()).decode()
        answer = call(self.address, method, f"/api/v1{path}", body, Authorization=f"Basic {login}")
        return json.loads(answer or "null")


class Repository:
    """A new one, with a first commit."""

    def __init__(self, gitea: Gitea) -> None:
        self.gitea, self.name = gitea, f"repo-{secrets.token_hex(4)}"
        gitea.api("POST", "/user/repos", name=self.name, auto_init=True, default_branch="main")
        self.hook: int | None = None

    def api(self, method: str, path: str, **body: Any) -> Any:
        return self.gitea.api(method, f"/repos/{OWNER}/{self.name}{path}", **body)

    def add_hook(self, url: str, secret: str, content_type: str, events: list[str]) -> None:
        config = {"url": url, "secret": secret, "content_type": content_type}
        hook = self.api("POST", "/hooks", type="gitea", active=True, config=config, events=events)
        self.hook = hook["id"]

    def await_sent(self, count: int) -> list[Sent]:
        eventually(f"Gitea to send {count} events", lambda: len(self.sent()) >= count)
        return self.sent()

    def sent(self) -> list[Sent]:
        """From Gitea's database, since its API does not list deliveries."""
        query = """
            SELECT uuid, event_type, payload_content, response_content ->> 'status' AS status
            FROM hook_task WHERE hook_id = ? AND response_content LIKE '{%' AND status > 0
            ORDER BY id
        """
        uri = f"file:{self.gitea.folder}/gitea.db?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            return [Sent(*row) for row in database.execute(query, [self.hook])]
