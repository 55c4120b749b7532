# shellcheck shell=bash
# Shared by the packaging scripts, which run from the top of the checkout.

target_dir=${CARGO_TARGET_DIR:-$PWD/target}
[[ $target_dir == /* ]] || target_dir=$PWD/$target_dir
tools=$target_dir/package/tools

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

require() {
  local program
  for program in "$@"; do
    command -v "$program" >/dev/null || fail "$program is missing"
  done
}

# Installs packaging/requirements.txt into a virtual environment of its own.
install_tools() {
  if ! cmp -s packaging/requirements.txt "$tools/installed"; then
    echo "${0##*/}: installing packaging/requirements.txt into $tools" >&2
    python3 -m venv "$tools"
    "$tools/bin/python" -m pip install --quiet --requirement packaging/requirements.txt
    cp packaging/requirements.txt "$tools/installed"
  fi
}
