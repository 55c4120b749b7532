"""The real Alertmanager as a sender. scripts/test-senders runs these."""

from __future__ import annotations

import contextlib
import json
import re
import unittest
from collections import Counter
from datetime import UTC, datetime, timedelta

from demo import running
from guarded import Guarded, await_serving, call, eventually
from real_hermes import free_port
from scripted_model import LOOPBACK, Json

ROUTES = {
    "bearer": 'scheme = "bearer"',
    "basic": 'scheme = "basic"',
    "queued": 'scheme = "bearer", delivery = "queued"',
}

guarded: Guarded
address: str


def setUpModule() -> None:
    global guarded, address
    stack = unittest.enterModuleContext(contextlib.ExitStack())
    guarded = Guarded(stack, ROUTES, prompt="<{commonLabels.alertname}> {status};")
    address = f"{LOOPBACK}:{free_port()}"
    config, log = guarded.folder / "alertmanager.yml", guarded.folder / "alertmanager.out"
    # JSON is valid YAML.
    config.write_text(json.dumps(configuration()))
    command = ["prometheus-alertmanager", f"--config.file={config}"]
    command += [f"--storage.path={guarded.folder / 'alerts'}", f"--web.listen-address={address}"]
    # Left out, this would listen on every interface.
    command += ["--cluster.listen-address="]
    process = stack.enter_context(running(command, stderr=stack.enter_context(log.open("wb"))))
    await_serving(process, log, address, "/-/ready")


def configuration() -> Json:
    def receiver(route: str) -> Json:
        secret = guarded.secrets[route]
        user, password = secret.split(":")
        http: Json = {"tls_config": {"ca_file": str(guarded.folder / "state" / "self-signed.crt")}}
        if route == "basic":
            http["basic_auth"] = {"username": user, "password": password}
        else:
            http["authorization"] = {"credentials": secret}
        hook = {"url": guarded.url(route), "http_config": http}
        return {"name": route, "webhook_configs": [hook]}

    routes = [{"receiver": route, "matchers": [f"route={route}"]} for route in ROUTES]
    grouping = {"group_by": ["alertname"], "group_wait": "0s", "group_interval": "1s"}
    return {
        "route": {"receiver": "bearer", "routes": routes, **grouping},
        "receivers": [receiver(route) for route in ROUTES],
    }


def alert(name: str, route: str, *, is_firing: bool) -> None:
    end = datetime.now(UTC) + timedelta(hours=1 if is_firing else 0)
    labels = {"alertname": name, "route": route}
    call(address, "POST", "/api/v2/alerts", [{"labels": labels, "endsAt": end.isoformat()}])


def answered(route: str, outcome: str) -> int:
    log = (guarded.folder / "guard.log").read_text()
    return len(re.findall(f"request route={route} outcome={outcome} ", log))


class Alerts(unittest.TestCase):
    def test_an_alert_runs_once_as_it_fires_and_once_as_it_is_resolved(self) -> None:
        for route in ROUTES:
            with self.subTest(route):
                name = f"once-{route}"
                alert(name, route, is_firing=True)
                self.assertEqual(guarded.final_runs(name, 1), Counter(firing=1))
                alert(name, route, is_firing=False)
                self.assertEqual(guarded.final_runs(name, 2), Counter(firing=1, resolved=1))

    def test_an_alert_that_fires_while_hermes_is_down_runs_once_when_it_is_back(self) -> None:
        queued = answered("queued", "queued")
        guarded.stop_hermes()
        try:
            for route in ["bearer", "queued"]:
                alert(f"outage-{route}", route, is_firing=True)
            eventually("the queue to take one", lambda: answered("queued", "queued") > queued)
            alert("outage-queued", "queued", is_firing=False)
            eventually("the queue to take both", lambda: answered("queued", "queued") > queued + 1)
            eventually("three tries", lambda: answered("bearer", "hermes_unavailable") >= 3)
        finally:
            guarded.start_hermes()

        self.assertEqual(guarded.final_runs("outage-bearer", 1), Counter(firing=1))
        alert("outage-bearer", "bearer", is_firing=False)
        for name in ["outage-bearer", "outage-queued"]:
            self.assertEqual(guarded.final_runs(name, 2), Counter(firing=1, resolved=1))
