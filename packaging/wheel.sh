#!/usr/bin/env bash
# wheel.sh VERSION FILES SCRATCH DIST: a wheel whose one script is the binary itself.
set -euo pipefail
source packaging/tools.sh
version=$1 files=$2 scratch=$3 dist=$4

root=$scratch/root
info=$root/hermes_guard-$version.dist-info
script=hermes_guard-$version.data/scripts/hermes-guard
mkdir -p "$info/licenses" "$root/${script%/*}"
cp "$files/hermes-guard" "$root/$script"
cp "$files"/LICENSE-* "$info/licenses"
sed "s/@VERSION@/$version/" packaging/METADATA >"$info/METADATA"

# pack PLATFORM FOLDER
pack() {
  printf '%s\n' 'Wheel-Version: 1.0' 'Generator: hermes-guard' 'Root-Is-Purelib: false' \
    "Tag: py3-none-$1" >"$info/WHEEL"
  wheel pack --dest-dir "$2" "$root" >/dev/null
}

if [ "$(uname -s)" = Darwin ]; then
  # From macOS 11 on, installers know only tags that end in _0.
  oldest=$(otool -l "$files/hermes-guard" | awk '$1 == "minos" { print $2 }')
  [[ $oldest =~ ^[0-9]+\.0$ ]] || fail "build with MACOSX_DEPLOYMENT_TARGET=11.0, or a later X.0"
  pack "macosx_${oldest/./_}_$(lipo -archs "$files/hermes-guard")" "$dist"
else
  # auditwheel reads the binary's symbols, and gives it the oldest manylinux tag that they allow.
  pack "linux_$(uname -m)" "$scratch"
  auditwheel repair --wheel-dir "$dist" "$scratch"/*.whl 2>"$scratch/log" || fail "$(cat "$scratch/log")"
  python -m zipfile --extract "$dist"/*.whl "$scratch/repaired"
  cmp -s "$files/hermes-guard" "$scratch/repaired/$script" ||
    fail "the binary needs a library that manylinux does not promise"
fi
