"""Each way to install a package. Every one takes a new folder, and gives the installed program."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

if not Path("/run/isolated").is_dir():
    sys.exit("These tests install packages as root. Run them with scripts/test-packages.")

DIST = Path("dist").resolve()
TOOLS = Path(os.environ["PACKAGE_TOOLS"])
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

Installer = Callable[[Path], contextlib.AbstractContextManager[Path]]


def environment(home: Path) -> dict[str, str]:
    return {"PATH": PATH, "HOME": str(home), "LANG": "C.UTF-8"}


def run(home: Path, *command: str | Path, **variables: str) -> str:
    """Runs a command in `home` that must succeed, and returns all that it printed."""
    done = subprocess.run(
        command,
        cwd=home,
        env=environment(home) | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=300,
    )
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}"
    return done.stdout


def package(suffix: str) -> Path:
    (only,) = DIST.glob(f"*{suffix}")
    return only


def install(home: Path, *command: str | Path) -> None:
    for program in ("cargo", "rustc"):
        assert not shutil.which(program, path=PATH), f"{program} is on {PATH}"
    started = time.monotonic()
    run(home, *command)
    print(f"installed in {time.monotonic() - started:.1f} s", end=" ", file=sys.stderr, flush=True)


@contextlib.contextmanager
def pip(home: Path) -> Iterator[Path]:
    run(home, sys.executable, "-m", "venv", "venv")
    install(home, home / "venv/bin/pip", "install", "--no-index", package(".whl"))
    yield home / "venv/bin/hermes-guard"


@contextlib.contextmanager
def uv(home: Path) -> Iterator[Path]:
    options = ["--offline", "--python", sys.executable]
    install(home, TOOLS / "uv", "tool", "install", *options, package(".whl"))
    yield home / ".local/bin/hermes-guard"


@contextlib.contextmanager
def tarball(home: Path) -> Iterator[Path]:
    install(home, "tar", "-xzf", package(".tar.gz"))
    yield home / package(".tar.gz").name.removesuffix(".tar.gz") / "hermes-guard"


@contextlib.contextmanager
def deb(home: Path) -> Iterator[Path]:
    install(home, "dpkg", "--install", package(".deb"))
    try:
        yield Path("/usr/bin/hermes-guard")
    finally:
        run(home, "dpkg", "--purge", "hermes-guard")
