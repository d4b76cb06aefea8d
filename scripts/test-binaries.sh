#!/usr/bin/env bash
# Builds contd, its end-to-end tests and their servers, and copies them to where any user can run them.
#   test-binaries.sh DIR [CARGO OPTION...]   CONTD_TEST_BUILT names an earlier DIR to copy instead
set -euo pipefail
cd "$(dirname "$0")/.."
if [[ -v CONTD_TEST_BUILT ]]; then
  chmod 755 "$1"
  exec cp -p "$CONTD_TEST_BUILT"/* "$1"
fi
cargo test --locked --no-run --message-format=json-render-diagnostics "${@:2}" |
  jq -r 'select(.executable and (.target.name == "e2e" or (.profile.test | not))) | .target.name, .executable' |
  while read -r name && read -r path; do install -m 755 "$path" "$1/$name"; done
chmod 755 "$1"
