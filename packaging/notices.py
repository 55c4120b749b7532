"""notices.py TARGET: print the licences of the crates and scripts that the binary holds."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice)([-_.].*)?", re.IGNORECASE)
RULE = "=" * 80


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked", "--quiet"], encoding="utf-8")


def linked_crates(target: str) -> list[tuple[str, str, Path]]:
    """The name with its version, the licence and the folder of each."""
    # `cargo metadata` alone would add the crates that only tests and build scripts use.
    tree = cargo("tree", "--target", target, "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", target))
    return sorted(
        (name, crate["license"] or "see below", Path(crate["manifest_path"]).parent)
        for crate in metadata["packages"]
        if crate["source"] and (name := f"{crate['name']} v{crate['version']}") in linked
    )


def licence_texts(folder: Path) -> list[str]:
    # At any depth, for the C libraries that some crates carry.
    files = (path for path in folder.rglob("*") if LICENCE_FILE.fullmatch(path.name))
    return [
        path.read_text(encoding="utf-8", errors="replace").strip()
        for path in sorted(files)
        if path.is_file() and path.suffix != ".rs"
    ]


def main(target: str) -> None:
    parts = linked_crates(target)
    parts.append(("the console's libraries", "see below", Path("console/vendor")))

    print("hermes-guard holds this software. The licence files that come with it follow.\n")
    print("Rust's standard library: MIT OR Apache-2.0")
    holders: defaultdict[str, set[str]] = defaultdict(set)
    for name, licence, folder in parts:
        print(f"{name}: {licence}")
        for text in licence_texts(folder):
            holders[text].add(name)
    for text, names in holders.items():
        print("", RULE, *sorted(names), RULE, text, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
