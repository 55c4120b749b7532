"""One operator's story, under a real systemd. It adds users and units, so only scripts/test-systemd
runs it, in a throwaway system. The argument is the program to test."""

from __future__ import annotations

import hashlib
import hmac
import http.client
import itertools
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

SCRIPTS = Path(__file__).parent
USER = "agent"
HOME = Path("/home/agent/.hermes")
SUBSCRIPTIONS = HOME / "webhook_subscriptions.json"
WHEEL = Path("/home/agent/.local/bin/hermes-guard")
PROGRAM = Path("/usr/local/bin/hermes-guard")
CONFIG = Path("/etc/hermes-guard/guard.toml")
COPIES = Path("/etc/hermes-guard/secrets/from-hermes")
UNITS = Path("/etc/systemd/system")
WEBHOOK_PORT, API_PORT = 8443, 9642
API_KEY, CLIENT_KEY, SECRET, PROVIDER_KEY = (secrets.token_hex(16) for _ in range(4))
INIT = ["init", "--system", "--behind", "proxy", "--public-url", "https://example.com/hooks"]
ROUTES = {
    "comments": {
        "secret": SECRET,
        "events": ["push"],
        "prompt": "{text}",
        "deliver_only": True,
        "deliver": "github_comment",
        "deliver_extra": {"repo": "example/example", "pr_number": "1"},
    }
}


def run(*command: str | Path, user: str = "root", fails: bool = False) -> str:
    """What it prints. Root runs it as under the sudo of Hermes's user."""
    env = {"SUDO_USER": USER} if user == "root" else {"HOME": f"/home/{user}"}
    done = subprocess.run(
        command,
        user=user,
        group=user,
        extra_groups=[],
        env=os.environ | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=240,
    )
    assert (done.returncode != 0) == fails, f"{command} exited {done.returncode}:\n{done.stdout}"
    return done.stdout


def eventually(what: str, condition: Callable[[], object], timeout: float = 60) -> float:
    """How many seconds it took."""
    start = time.monotonic()
    while not condition():
        assert time.monotonic() - start < timeout, f"gave up waiting for {what}"
        time.sleep(0.05)
    return time.monotonic() - start


def show(unit: str, name: str) -> str:
    return run("systemctl", "show", "--value", "--property", name, unit).strip()


def main_pid() -> str:
    return show("hermes-guard", "MainPID")


def post(port: int, path: str, body: object, headers: dict[str, str]) -> tuple[int, str]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        headers = {"Content-Type": "application/json"} | headers
        connection.request("POST", path, json.dumps(body), headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def push(route: str, secret: str, text: str = "") -> int:
    """Sends an event as GitHub does, and gives the answer's status."""
    body = {"text": text or secrets.token_hex(8)}
    digest = hmac.new(secret.encode(), json.dumps(body).encode(), hashlib.sha256).hexdigest()
    headers = {
        "X-Hub-Signature-256": f"sha256={digest}",
        "X-GitHub-Event": "push",
        "X-GitHub-Delivery": body["text"],
    }
    return post(WEBHOOK_PORT, f"/hooks/webhooks/{route}", body, headers)[0]


def hermes(*arguments: str) -> None:
    run(Path(sys.executable).with_name("hermes"), *arguments, user=USER)


def subscribe(name: str) -> str:
    """Gives the secret that Hermes makes."""
    hermes("webhook", "subscribe", name, "--events", "push", "--prompt", "Push: {text}")
    return str(json.loads(SUBSCRIPTIONS.read_text())[name]["secret"])


def put(path: Path, text: str) -> None:
    """Replaces a file of Hermes's as Hermes does."""
    draft = path.with_name("draft")
    draft.write_text(text)
    draft.chmod(0o600)
    shutil.chown(draft, USER, USER)
    draft.rename(path)


def edit(old: str, new: str) -> None:
    text = CONFIG.read_text()
    assert old in text, old
    CONFIG.write_text(text.replace(old, new))


def upgrade() -> None:
    draft = PROGRAM.with_name("draft")
    draft.write_bytes(Path(sys.argv[1]).read_bytes() + secrets.token_bytes(8))
    draft.chmod(0o755)
    draft.rename(PROGRAM)


def start_hermes() -> str:
    """Gives the URL of its model. It ends with the system."""
    run("useradd", "--create-home", "--user-group", USER)
    run("install", "-D", sys.argv[1], WHEEL, user=USER)
    arguments = ["--home", str(HOME), "--routes", json.dumps(ROUTES), "--api-key", API_KEY]
    gateway = subprocess.Popen(
        [sys.executable, "-B", SCRIPTS / "real_hermes.py", *arguments, "--rate-limit", "100000"],
        user=USER,
        group=USER,
        umask=0o077,
        stdout=subprocess.PIPE,
    )
    assert gateway.stdout
    model = str(json.loads(gateway.stdout.readline())["model"])
    put(HOME / ".env", f"OPENAI_API_KEY={PROVIDER_KEY}\n")
    return model


def a_dry_run_needs_no_root_and_changes_nothing() -> None:
    assert "needs root" in run(WHEEL, *INIT, user=USER, fails=True)
    said = run(WHEEL, *INIT, "--dry-run", user=USER)
    assert "run useradd" in said and f"copy {WHEEL} to {PROGRAM}" in said and SECRET not in said
    assert not CONFIG.parent.exists() and "hermes-guard" not in Path("/etc/passwd").read_text()


def init_is_run_again_after_a_failure_and_doctor_is_clean() -> None:
    with socket.create_server(("127.0.0.1", WEBHOOK_PORT)):
        assert "run it again" in run(WHEEL, *INIT, fails=True)
    print(run(WHEEL, *INIT))
    assert push("comments", SECRET) == 200
    assert "0 problems, 0 warnings" in (said := run("hermes-guard", "doctor")), said
    assert os.readlink(f"/proc/{main_pid()}/exe").startswith(str(PROGRAM))
    assert PROGRAM.stat().st_uid == 0
    assert "another [listen]" in run(WHEEL, "init", "--system", "--domain", "a.example", fails=True)


def a_subscription_is_served_then_rotated_then_removed(model: str) -> None:
    first = subscribe("ci")
    seconds = eventually("the route", lambda: push("ci", first, "first-event") == 200)
    print(f"served {seconds:.1f} s after `hermes webhook subscribe`")
    eventually("the run", lambda: "first-event" in run("curl", "--silent", f"{model}/runs"))
    second = subscribe("ci")
    eventually("the new secret", lambda: push("ci", second, "second-event") == 200)
    assert push("ci", first) == 401
    eventually("the run", lambda: "second-event" in run("curl", "--silent", f"{model}/runs"))
    hermes("webhook", "remove", "ci")
    eventually("the route to go", lambda: push("ci", first) == 404)
    assert not (COPIES / "ci").exists()


def no_change_in_a_burst_is_missed() -> None:
    def change(secret: str) -> None:
        put(SUBSCRIPTIONS, json.dumps({"burst": {"secret": secret, "events": ["push"]}}))

    def is_copied(secret: str) -> Callable[[], bool]:
        return lambda: (COPIES / "burst").exists() and secret in (COPIES / "burst").read_text()

    for n in range(500):
        change(f"{SECRET}-{n}")
        time.sleep(0.02)
    eventually("the last change", is_copied(f"{SECRET}-499"))
    # Each of these comes just after a sync has read Hermes's files, and before it has ended.
    for n in range(10):
        change(f"early-{n}-{SECRET}")
        deadline = time.monotonic() + 60
        while not is_copied(f"early-{n}")():
            assert time.monotonic() < deadline
        change(f"late-{n}-{SECRET}")
        eventually("a change during a sync", is_copied(f"late-{n}"))
    assert show("hermes-guard-sync.path", "ActiveState") == "active"


def each_user_is_kept_from_the_others_secrets() -> None:
    assert "denied" in run("cat", HOME / ".env", user="hermes-guard", fails=True)
    assert "denied" in run("cat", COPIES / "comments", user=USER, fails=True)
    run("hermes-guard", "status", user=USER, fails=True)
    for key in (PROVIDER_KEY, API_KEY):
        run("grep", "-r", key, CONFIG.parent, fails=True)

    status = Path(f"/proc/{main_pid()}/status").read_text()
    for line in ("NoNewPrivs:\t1", "Seccomp:\t2", "CapBnd:\t0000000000000400"):
        assert line in status, status
    inside = ["nsenter", "--target", main_pid(), "--mount"]
    assert "No such file" in run(*inside, "ls", HOME, fails=True)
    assert "Read-only" in run(*inside, "touch", CONFIG, fails=True)

    private = Path("/root/private.json")
    private.write_text(json.dumps({"stolen": {"secret": SECRET}}))
    private.chmod(0o640)
    before = CONFIG.read_text()
    run("ln", "-sf", private, SUBSCRIPTIONS, user=USER)
    eventually("sync to fail", lambda: show("hermes-guard-sync.service", "ActiveState") == "failed")
    assert CONFIG.read_text() == before and push("comments", SECRET) == 200
    put(SUBSCRIPTIONS, "{}")
    eventually("sync to recover", lambda: "routes.burst" not in CONFIG.read_text())


def ten_replacements_under_load_lose_nothing() -> None:
    edit("# api_key =", "api_key =")
    eventually("the API key to be copied", (COPIES / "_api-key").exists)
    edit("# [clients.n8n]", f'[clients.n8n]\nkey.value = "{CLIENT_KEY}"')
    edit("[routes.comments]", '[routes.comments]\nrate = "off"')
    run("systemctl", "reload", "hermes-guard")
    message = {"role": "user", "content": "[[drip:45]]"}
    call = {"model": "hermes-agent", "stream": True, "messages": [message]}
    key = {"Authorization": f"Bearer {CLIENT_KEY}"}
    sent: dict[str, Future[int]] = {}
    done = threading.Event()

    def load(pool: ThreadPoolExecutor) -> None:
        start = time.monotonic()
        for n in itertools.takewhile(lambda _: not done.is_set(), range(12_000)):
            time.sleep(max(0, start + n / 100 - time.monotonic()))
            sent[f"load-{n}"] = pool.submit(push, "comments", SECRET, f"load-{n}")

    pids, restarts = {main_pid()}, show("hermes-guard", "NRestarts")
    with ThreadPoolExecutor(200) as pool:
        stream = pool.submit(post, API_PORT, "/v1/chat/completions", call, key)
        loader = pool.submit(load, pool)
        try:
            time.sleep(2)
            assert not stream.done(), stream.result()
            for _ in range(10):
                upgrade()
                run("systemctl", "reload", "hermes-guard")
                pids.add(main_pid())
            assert not stream.done(), "the stream must outlast the replacements"
        finally:
            done.set()
            loader.result()
    assert len(pids) == 11 and show("hermes-guard", "NRestarts") == restarts, pids
    assert Counter(answer.result() for answer in sent.values()) == {200: len(sent)}
    assert stream.result()[0] == 200 and stream.result()[1].rstrip().endswith("data: [DONE]")

    def comments() -> list[str]:
        return [line for line in (HOME / "comments").read_text().split() if line in sent]

    eventually("every event to arrive", lambda: len(set(comments())) == len(sent), timeout=600)
    assert len(comments()) == len(sent)
    print(f"{len(sent)} events over 10 replacements, each delivered once")


def a_setting_that_needs_a_restart_replaces_and_a_failure_changes_nothing() -> None:
    before = main_pid()
    edit("state_dir =", "threads = 3\nstate_dir =")
    run("systemctl", "reload", "hermes-guard")
    after = main_pid()
    assert after != before
    with socket.create_server(("127.0.0.1", 9700)):
        edit("threads = 3", 'threads = 3\nadmin.address = "127.0.0.1:9700"')
        run("systemctl", "reload", "hermes-guard", fails=True)
    assert main_pid() == after and push("comments", SECRET) == 200
    edit('\nadmin.address = "127.0.0.1:9700"', "")


def a_packages_program_and_units_are_used() -> None:
    run(
        "systemctl",
        "disable",
        "--now",
        "hermes-guard",
        "hermes-guard-sync",
        "hermes-guard-sync.path",
    )
    assert show("hermes-guard", "Result") == "success"
    PROGRAM.rename("/usr/bin/hermes-guard")
    for unit in (SCRIPTS.parent / "conf/systemd").iterdir():
        (UNITS / unit.name).unlink()
        text = unit.read_text().replace("/usr/local/bin/", "/usr/bin/")
        Path("/usr/lib/systemd/system", unit.name).write_text(text)
    CONFIG.unlink()
    run("hermes-guard", *INIT)
    assert not PROGRAM.exists() and not (UNITS / "hermes-guard.service").exists()
    assert os.readlink(f"/proc/{main_pid()}/exe") == "/usr/bin/hermes-guard"
    secret = subscribe("packaged")
    eventually("the route", lambda: push("packaged", secret) == 200)
    assert push("comments", SECRET) == 200


def main() -> None:
    assert Path("/run/systemd/container").read_text().strip() == "hermes-guard-test"
    model = start_hermes()
    try:
        a_dry_run_needs_no_root_and_changes_nothing()
        init_is_run_again_after_a_failure_and_doctor_is_clean()
        a_subscription_is_served_then_rotated_then_removed(model)
        no_change_in_a_burst_is_missed()
        each_user_is_kept_from_the_others_secrets()
        ten_replacements_under_load_lose_nothing()
        a_setting_that_needs_a_restart_replaces_and_a_failure_changes_nothing()
        a_packages_program_and_units_are_used()
    except BaseException:
        lines = run("journalctl", "--output", "short-precise").splitlines()
        print(*[line for line in lines if " route=" not in line][-60:], sep="\n")
        print(run("systemctl", "list-units", "--all", "hermes-guard*"))
        raise
    journal = run("journalctl")
    assert "ready" in journal and SECRET not in journal and API_KEY not in journal
    print("8 passed, 0 failed")


if __name__ == "__main__":
    main()
