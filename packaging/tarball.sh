#!/usr/bin/env bash
# tarball.sh VERSION FILES SCRATCH DIST: the binary, its licences and this system's service files.
set -euo pipefail
version=$1 files=$2 scratch=$3 dist=$4

if [ "$(uname -s)" = Darwin ]; then
  system=macos services=launchd
  options=(--uid 0 --gid 0 --no-mac-metadata --no-xattrs)
else
  system=linux services=systemd
  options=(--owner 0 --group 0 --sort name --mtime "@$SOURCE_DATE_EPOCH")
fi

name=hermes-guard-$version-$system-$(uname -m)
cp -R "$files" "$scratch/$name"
mkdir "$scratch/$name/$services"
install -m 0644 "conf/$services"/* "$scratch/$name/$services"
tar -cf - --numeric-owner "${options[@]}" -C "$scratch" "$name" | gzip -n >"$dist/$name.tar.gz"
