#!/usr/bin/env bash
# Builds two root file systems with no image registry. Needs root on Debian.
#   test-images.sh DIR   writes DIR/busybox.tar (no bash) and DIR/debian.tar (bash, apt, sudo, rsync)
set -euo pipefail
dir=${1:?usage: $0 DIR}
mkdir -p "$dir"
"$(dirname "$0")/install-packages.sh" busybox-static mmdebstrap

if [[ ! -f $dir/busybox.tar ]]; then
  root=$(mktemp -d)
  trap 'rm -rf "$root"' EXIT
  chmod 755 "$root"
  mkdir "$root/bin"
  cp /bin/busybox "$root/bin/"
  for applet in $(/bin/busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"
  done
  tar -C "$root" -cf "$dir/busybox.tar" .
fi
if [[ ! -f $dir/debian.tar ]]; then
  mmdebstrap --quiet --variant=apt --include=rsync,sudo bookworm "$dir/partial.tar"
  mv "$dir/partial.tar" "$dir/debian.tar"
fi
