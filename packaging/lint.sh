#!/usr/bin/env bash
# Checks the dependencies against deny.toml, the workflows, and the launchd file.
# It takes cargo-deny and actionlint from PATH, or else from conda-forge with micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
source packaging/tools.sh

linters=$target_dir/package/linters
PATH=$PATH:$linters/bin
if ! command -v cargo-deny >/dev/null || ! command -v actionlint >/dev/null; then
  command -v micromamba >/dev/null || fail "install cargo-deny and actionlint, or micromamba"
  micromamba create --quiet --yes --prefix "$linters" --channel conda-forge \
    cargo-deny=0.19.0 actionlint=1.7.12
fi

# Not `advisories`, which fetches its database from GitHub.
cargo deny --locked check licenses bans sources
actionlint .github/workflows/*.yml
python3 -c 'import plistlib, sys; plistlib.load(sys.stdin.buffer, fmt=plistlib.FMT_XML)' \
  <conf/launchd/hermes-guard.plist
