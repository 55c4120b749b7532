#!/usr/bin/env bash
# glibc.sh BINARY: prints the oldest glibc that has every symbol version that the binary asks for.
set -euo pipefail

objdump --private-headers "$1" | grep -oP '\bGLIBC_\K[0-9.]+' | sort --version-sort | tail -n 1
