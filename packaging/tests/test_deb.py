"""What dpkg's install, upgrade, removal and purge do. A script stands in for systemctl."""

from __future__ import annotations

import shutil
import tempfile
import unittest
from pathlib import Path

from installers import PATH, package, run

CONFIG = Path("/etc/hermes-guard/guard.toml")
STORE = Path("/var/lib/hermes-guard")
UNITS = {path.name for path in Path("conf/systemd").iterdir()}

SYSTEMCTL = """#!/bin/sh
echo "$*" >>"$HOME/calls"
[ "$1" != "$FAILING" ]
"""


class Deb(unittest.TestCase):
    def test_a_first_install_starts_nothing_and_says_what_to_do(self) -> None:
        self.assertIn("hermes-guard init --system", self.first_install)
        self.assertEqual(self.verbs(), ["daemon-reload"])
        self.assertEqual(run(self.home, "dpkg", "--verify", "hermes-guard"), "")

    def test_every_unit_is_installed_and_names_the_installed_program(self) -> None:
        installed = [Path("/usr/lib/systemd/system", name) for name in UNITS]
        for unit in installed:
            self.assertNotIn("/usr/local/", unit.read_text())
        run(self.home, "systemd-analyze", "verify", *installed)

    def test_an_upgrade_reloads_a_running_guard_and_never_stops_it(self) -> None:
        self.upgrade()
        self.assertEqual(self.verbs(), ["daemon-reload", "is-active", "reload"])

    def test_an_upgrade_leaves_a_stopped_guard_stopped(self) -> None:
        self.upgrade(failing="is-active")
        self.assertEqual(self.verbs(), ["daemon-reload", "is-active"])

    def test_an_upgrade_keeps_the_old_guard_if_the_new_one_cannot_take_over(self) -> None:
        said = self.upgrade(failing="reload")
        self.assertEqual(self.verbs(), ["daemon-reload", "is-active", "reload"])
        self.assertIn("still serving", said)

    def test_removal_stops_and_disables_every_unit(self) -> None:
        self.dpkg("--remove", "hermes-guard")
        self.assertEqual(self.verbs(), ["stop", "reset-failed", "disable", "daemon-reload"])
        for call in self.calls()[:-1]:
            self.assertLessEqual(UNITS, set(call))
        self.assertFalse(Path("/usr/bin/hermes-guard").exists())

    def test_a_purge_keeps_the_store_and_the_configuration_and_says_so(self) -> None:
        files = [CONFIG, STORE / "guard.db"]
        for file in files:
            file.write_text("kept")
        said = self.dpkg("--purge", "hermes-guard")
        for file in files:
            self.assertEqual(file.read_text(), "kept")
            self.assertIn(f"Kept {file.parent}", said)

    def setUp(self) -> None:
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.home / "systemctl").write_text(SYSTEMCTL)
        (self.home / "systemctl").chmod(0o755)
        # The first is the sign that systemd is running.
        for folder in (Path("/run/systemd/system"), CONFIG.parent, STORE):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            self.addCleanup(shutil.rmtree, folder)
        self.first_install = self.dpkg("--install", package(".deb"))
        self.addCleanup(self.dpkg, "--purge", "hermes-guard")

    def dpkg(self, *arguments: str | Path, failing: str = "") -> str:
        (self.home / "calls").write_text("")
        return run(self.home, "dpkg", *arguments, PATH=f"{self.home}:{PATH}", FAILING=failing)

    def upgrade(self, failing: str = "") -> str:
        # dpkg takes the same steps for the same version as for a later one.
        return self.dpkg("--install", package(".deb"), failing=failing)

    def calls(self) -> list[list[str]]:
        return [line.split() for line in (self.home / "calls").read_text().splitlines()]

    def verbs(self) -> list[str]:
        return [call[0] for call in self.calls()]
