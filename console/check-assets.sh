#!/usr/bin/env bash
# Fails unless the binary embeds exactly the files that the page is made of.
set -euo pipefail
cd "$(dirname "$0")"

embedded() {
  sed -n 's|^ *"/\(.*\)",$|\1|p' ../src/console/assets.rs | sort
}

needed() {
  find src vendor -type f \( -name '*.js' -o -name '*.css' -o -name '*.html' -o -name '*.svg' \) | sort
}

diff --unified=0 --label src/console/assets.rs --label console/ <(embedded) <(needed)
