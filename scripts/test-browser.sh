#!/usr/bin/env bash
# Lints and type-checks the web UI's scripts, tests its pages in Chromium with the editor built in,
# and opens its window under Xvfb. Needs root on Debian.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ! -v CONTD_TEST_BINARY ]]; then
  scripts/install-packages.sh chromium iproute2 jq procps x11-utils xauth xvfb
  command -v npm >/dev/null || scripts/install-packages.sh npm
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  scripts/test-binaries.sh "$work" --features contd/editor
  [[ -d crates/contd-web/node_modules ]] || npm ci --silent --prefix crates/contd-web
  npm run --silent --prefix crates/contd-web check
  # With no network but loopback, and no process left behind.
  CONTD_TEST_BINARY=$work/contd unshare --net --pid --fork --kill-child --mount-proc scripts/test-browser.sh
  exit
fi

ip link set lo up
npm test --silent --prefix crates/contd-web

# The window is refused to root, whose browser would have no sandbox.
home=${CONTD_TEST_BINARY%/*}/home
install -d -o nobody "$home"
cd "$home"
setpriv --reuid nobody --regid nogroup --clear-groups env -i LANG=C.UTF-8 PATH=/usr/bin:/bin HOME="$home" \
  CONTD="$CONTD_TEST_BINARY" xvfb-run -a bash -euo pipefail <<'END'
"$CONTD" ui --window >address </dev/null &
timeout 60 sh -c 'until xwininfo -root -tree | grep -q "Workspaces.*contd"; do sleep 0.2; done'
ps -ww -e -o args >processes
grep -q -- --app= processes
if grep -e 'code=[0-9a-f]\{32\}' -e ' --no-sandbox' processes; then exit 1; fi
kill $! && wait $!
"$CONTD" daemon stop
END
echo 'The window opens.'
