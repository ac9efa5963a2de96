#!/usr/bin/env bash
# Installs what is missing and builds the given targets (default: all). Programs go to build/bin.
set -euo pipefail
cd "$(dirname "$0")/.."

deploy/dependencies.sh
[[ -f build/build.ninja ]] || cmake --preset release --log-level WARNING

# One compiler per core, but no more than fit in memory at 1.5 GB each.
by_memory=$(awk '/^MemTotal:/ { print int($2 / 1500000) }' /proc/meminfo)
jobs=$(nproc)
((by_memory >= jobs)) || jobs=$((by_memory > 0 ? by_memory : 1))
cmake --build build --parallel "$jobs" --target "${@:-all}"
