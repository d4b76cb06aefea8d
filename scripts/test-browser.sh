#!/usr/bin/env bash
# Lints and type-checks the web UI's scripts, and tests its pages in Chromium. Needs root on Debian.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install-packages.sh chromium jq
command -v npm >/dev/null || scripts/install-packages.sh npm
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
scripts/test-binaries.sh "$work"

cd crates/contd-web
[[ -d node_modules ]] || npm ci --silent
npm run --silent check
# With no network but loopback.
CONTD_TEST_BINARY=$work/contd unshare --net sh -c 'ip link set lo up && npm test --silent'
