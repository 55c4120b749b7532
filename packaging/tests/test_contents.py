"""What the packages hold, and what they say of it."""

from __future__ import annotations

import re
import tempfile
import unittest
from pathlib import Path

from installers import DIST, package, run


class Contents(unittest.TestCase):
    def test_every_package_has_a_checksum_that_matches(self) -> None:
        checked = run(DIST, "sha256sum", "--check", "--strict", "SHA256SUMS").splitlines()
        packages = [package(suffix).name for suffix in (".deb", ".tar.gz", ".whl")]
        self.assertCountEqual(checked, [f"{name}: OK" for name in packages])

    def test_all_hold_the_same_program_and_licences(self) -> None:
        folder = self.unpack()
        for name in ("hermes-guard", "LICENSE-APACHE", "LICENSE-MIT", "LICENSE-THIRD-PARTY"):
            copies = [path.read_bytes() for path in folder.rglob(name) if path.is_file()]
            self.assertEqual((len(copies), len(set(copies))), (3, 1), name)
        notices = next(folder.rglob("LICENSE-THIRD-PARTY")).read_text(encoding="utf-8")
        for holder in ("Amazon.com", "Jason Miller", "pingora-core"):
            self.assertTrue(holder in notices, holder)

    def test_the_wheel_and_the_deb_ask_for_the_glibc_that_the_program_needs(self) -> None:
        folder = self.unpack()
        versions = run(folder, "readelf", "--version-info", "usr/bin/hermes-guard")
        needed = max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", versions))
        depends = run(folder, "dpkg-deb", "--field", package(".deb"), "Depends")
        self.assertIn(f"libc6 (>= 2.{needed})", depends)
        # Not every version of glibc has a tag, so the wheel may ask for a later one.
        tags = re.findall(r"manylinux_2_(\d+)", package(".whl").name)
        self.assertGreaterEqual(min(map(int, tags)), needed)

    def unpack(self) -> Path:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        run(folder, "dpkg-deb", "--extract", package(".deb"), ".")
        run(folder, "tar", "-xzf", package(".tar.gz"))
        run(folder, "python3", "-m", "zipfile", "--extract", package(".whl"), ".")
        return folder
