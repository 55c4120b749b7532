#!/usr/bin/env bash
# Copies the page's libraries from node_modules to vendor/, so that building the guard needs no Node.
#
#   console/vendor.sh           after `npm ci`, whenever a library's version changes
#   console/vendor.sh --check   fails if vendor/ differs from the locked versions
set -euo pipefail
cd "$(dirname "$0")"

copy_to() {
  local from=node_modules to=$1
  # A browser cannot resolve a bare name, and the source maps are not served.
  local edits=(-e 's|from"preact"|from"./preact.js"|' -e '/^\/\/# sourceMappingURL=/d')
  sed "${edits[@]}" "$from/preact/dist/preact.mjs" >"$to/preact.js"
  sed "${edits[@]}" "$from/preact/hooks/dist/hooks.mjs" >"$to/hooks.js"
  cp "$from/htm/dist/htm.mjs" "$to/htm.js"
  cp "$from/uplot/dist/uPlot.esm.js" "$to/uplot.js"
  cp "$from/uplot/dist/uPlot.min.css" "$to/uplot.css"
  for library in preact htm uplot; do
    cp "$from/$library/LICENSE" "$to/LICENSE-$library"
  done
  # These give each copy its package's types.
  echo 'export * from "preact";' >"$to/preact.d.ts"
  echo 'export * from "preact/hooks";' >"$to/hooks.d.ts"
  echo 'export { default } from "htm";' >"$to/htm.d.ts"
  echo 'export { default } from "uplot";' >"$to/uplot.d.ts"
}

case "${1:-}" in
  "") copy_to vendor ;;
  --check)
    expected=$(mktemp -d)
    trap 'rm -r "$expected"' EXIT
    copy_to "$expected"
    diff --recursive --brief "$expected" vendor
    ;;
  *)
    echo "usage: console/vendor.sh [--check]" >&2
    exit 2
    ;;
esac
