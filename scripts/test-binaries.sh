#!/usr/bin/env bash
# Builds contd, its end-to-end tests and their servers, and copies them to where any user can run them.
#   test-binaries.sh DIR [CARGO OPTION...]
set -euo pipefail
cd "$(dirname "$0")/.."
cargo test --locked --no-run --message-format=json-render-diagnostics "${@:2}" |
  jq -r 'select(.executable and (.target.name == "e2e" or (.profile.test | not))) | .target.name, .executable' |
  while read -r name && read -r path; do install -m 755 "$path" "$1/$name"; done
chmod 755 "$1"
