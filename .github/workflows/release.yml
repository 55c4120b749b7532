# A tag such as v0.2.0 makes a draft release with every package. Started by hand, it only builds them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        # Linux and macOS, each on x86_64 and on arm64.
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: scripts/package
      - name: Have each package guard the real Hermes
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y haproxy
          scripts/test-packages
      - name: Install the wheel, and load a configuration
        if: runner.os == 'macOS'
        working-directory: ${{ runner.temp }}
        run: |
          plutil -lint "$GITHUB_WORKSPACE"/conf/launchd/*.plist
          python -m venv venv
          venv/bin/pip install --no-index "$GITHUB_WORKSPACE"/dist/*.whl
          venv/bin/hermes-guard init
          venv/bin/hermes-guard check
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/hermes*
          if-no-files-found: error

  draft:
    if: github.event_name == 'push'
    needs: package
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum hermes* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes hermes* SHA256SUMS
