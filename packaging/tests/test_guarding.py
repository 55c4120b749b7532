"""Install, `init`, `run`: with no file edited, each sender's event runs once in the real Hermes."""

from __future__ import annotations

import contextlib
import functools
import http.client
import json
import re
import secrets
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import tomllib
import unittest
import uuid
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import installers
from demo import DEADLINE_S, agent_runs, running
from installers import Installer, environment, run
from senders import SENDERS

PUBLIC_HOST = "hooks.example.com"


class Guarding(unittest.TestCase):
    hermes: dict[str, str]
    route_secrets: dict[str, str]

    def test_the_wheel_installed_by_pip(self) -> None:
        self.guards(installers.pip)

    def test_the_wheel_installed_by_uv(self) -> None:
        self.guards(installers.uv)

    def test_the_deb(self) -> None:
        self.guards(installers.deb)

    def test_the_tarball(self) -> None:
        self.guards(installers.tarball)

    @classmethod
    def setUpClass(cls) -> None:
        command = [sys.executable, "-B", "scripts/real_hermes.py", "--until-eof", "--routes", "{}"]
        command += ["--api-key", secrets.token_hex(16)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = cls.enterClassContext(running(command, **pipes))
        line = process.stdout.readline() if process.stdout else b""
        assert line, "Hermes did not start"
        cls.hermes = json.loads(line)

        home = Path(cls.hermes["home"])
        subscribe = [str(Path(sys.executable).with_name("hermes")), "webhook", "subscribe"]
        cls.route_secrets = {}
        for name in SENDERS:
            said = run(home, *subscribe, name, "--prompt", "Read {title}", HERMES_HOME=str(home))
            (cls.route_secrets[name],) = re.findall(r"Secret: (\S+)", said)

    def guards(self, installer: Installer) -> None:
        home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (home / ".hermes").symlink_to(self.hermes["home"])
        program = self.enterContext(installer(home))

        with self.subTest("directly"), guard(program, home, "direct") as (folder, urls):
            self.each_event_runs_once(urls, folder / "state/self-signed.crt", "localhost")

        options = ["--behind", "proxy", "--public-url", f"https://{PUBLIC_HOST}/hermes"]
        with (
            self.subTest("behind HAProxy"),
            guard(program, home, "proxied", *options) as (folder, urls),
            haproxy(folder) as certificate,
        ):
            self.assertEqual(urls["github"], f"https://{PUBLIC_HOST}/hermes/webhooks/github")
            self.each_event_runs_once(urls, certificate, PUBLIC_HOST)

    def each_event_runs_once(self, urls: dict[str, str], certificate: Path, host: str) -> None:
        runs = agent_runs(self.hermes["model"], at_least=0)
        for name, sender in SENDERS.items():
            event_id = str(uuid.uuid4())
            body = json.dumps({"title": f"issue {event_id}"}).encode()
            secret = self.route_secrets[name]
            send = functools.partial(post, urls[name], certificate, host, body)

            self.assertEqual(send(sender("a guess", event_id, body)), "401 bad_signature", name)
            genuine = sender(secret, event_id, body)
            # GitHub and GitLab do not retry, so their events are queued.
            self.assertEqual(send(genuine), "202 accepted" if name == "n8n" else "200 queued", name)
            self.assertEqual(send(genuine), "200 duplicate", name)
            # By then, n8n signs another timestamp.
            time.sleep(1)
            self.assertEqual(send(sender(secret, event_id, body)), "200 duplicate", name)
            runs += 1
            self.assertEqual(agent_runs(self.hermes["model"], at_least=runs), runs, name)
        self.assertEqual(agent_runs(self.hermes["model"], at_least=runs), runs)


@contextlib.contextmanager
def guard(
    program: Path, home: Path, name: str, *options: str
) -> Iterator[tuple[Path, dict[str, str]]]:
    """Runs `init` and `run` in a new folder. Yields that, and the URL that each route was given."""
    folder = home / name
    folder.mkdir()
    report = json.loads(run(folder, program, "init", "--json", *options, HOME=str(home)))
    log = folder / "guard.log"
    with (
        log.open("wb") as stderr,
        running([str(program), "run"], cwd=folder, env=environment(home), stderr=stderr) as process,
    ):
        deadline = time.monotonic() + DEADLINE_S
        while not re.search(r"\bready\b", text := log.read_text()):
            assert process.poll() is None and time.monotonic() < deadline, text
            time.sleep(0.05)
        yield folder, {route["name"]: route["url"] for route in report["routes"]}


@contextlib.contextmanager
def haproxy(folder: Path) -> Iterator[Path]:
    """Serves port 443 before the guard in `folder`. Yields the proxy's certificate."""
    request = "req -x509 -newkey rsa:2048 -nodes -keyout proxy.pem.key -out proxy.pem"
    names = ["-subj", "/CN=proxy", "-addext", f"subjectAltName=DNS:{PUBLIC_HOST}"]
    run(folder, "openssl", *request.split(), *names)
    address = tomllib.loads((folder / "guard.toml").read_text())["listen"]["address"]
    command = ["haproxy", "-db", "-f", str(Path(__file__).with_name("haproxy.cfg"))]
    env = environment(folder) | {"GUARD_ADDRESS": address}
    with running(command, cwd=folder, env=env) as process:
        deadline = time.monotonic() + DEADLINE_S
        while not is_listening(443):
            assert process.poll() is None and time.monotonic() < deadline, "HAProxy did not start"
            time.sleep(0.05)
        yield folder / "proxy.pem"


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def post(url: str, certificate: Path, host: str, body: bytes, headers: dict[str, str]) -> str:
    """Sends to the URL's port on loopback, where `host` must be what the certificate names."""
    tls = ssl.create_default_context(cafile=certificate)
    # Python 3.13 asks for extensions that a self-signed certificate has no use for.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    parts = urlsplit(url)
    plain = socket.create_connection(("127.0.0.1", parts.port or 443), DEADLINE_S)
    with contextlib.closing(http.client.HTTPSConnection(host, parts.port)) as connection:
        connection.sock = tls.wrap_socket(plain, server_hostname=host)
        connection.request("POST", parts.path, body, headers | {"Content-Type": "application/json"})
        response = connection.getresponse()
        answer = json.load(response)
        return f"{response.status} {answer.get('status') or answer['reason']}"
