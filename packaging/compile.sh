#!/usr/bin/env bash
# compile.sh TARGET: compiles the binary that is shipped, and prints its path.
set -euo pipefail
source packaging/tools.sh

target=$1
binary=$target_dir/$target/release/hermes-guard
cargo_home=${CARGO_HOME:-$HOME/.cargo}
# The oldest that Rust's standard library supports.
glibc=2.17
require cc make

# Panics and C assertions name their source files. Of the prefixes that match, the last is used.
rust_flags=()
c_flags=()
for mapping in "$PWD=." "$cargo_home=cargo" "$target_dir=target"; do
  rust_flags+=("--remap-path-prefix=$mapping")
  c_flags+=("-ffile-prefix-map=$mapping")
done
CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${rust_flags[*]}")
export CARGO_ENCODED_RUSTFLAGS CFLAGS="${c_flags[*]}" CXXFLAGS="${c_flags[*]}"
export CARGO_PROFILE_RELEASE_STRIP=symbols

case $target in
  *-linux-gnu)
    # Zig links against the glibc that it is told to, whichever this machine has.
    cargo zigbuild --release --locked --target "$target.$glibc" >&2
    needed=$(packaging/glibc.sh "$binary")
    printf '%s\n' "$needed" "$glibc" | sort --version-sort --check=quiet ||
      fail "the binary needs glibc $needed, which is newer than $glibc"
    ;;
  *-apple-darwin) MACOSX_DEPLOYMENT_TARGET=11.0 cargo build --release --locked --target "$target" >&2 ;;
  *) fail "there are no packages for $target" ;;
esac

for folder in "$PWD/src/" "$cargo_home/" "$target_dir/"; do
  if LC_ALL=C grep -qaF "$folder" "$binary"; then
    fail "the binary holds the path $folder"
  fi
done
echo "$binary"
