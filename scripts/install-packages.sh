#!/usr/bin/env bash
# Installs the Debian packages that are named and missing. Needs root.
set -euo pipefail
for package; do
  if [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive exec apt-get install -qqy --no-install-recommends "$@"
  fi
done
