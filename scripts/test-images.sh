#!/usr/bin/env bash
# Builds root file systems with no image registry. Needs root on Debian.
#   test-images.sh DIR   writes busybox.tar (no bash), debian.tar (bash, apt, sudo, rsync),
#                        tools.tar (Debian with a C compiler and Git) and redis.tar (a layer) in DIR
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
debian() {
  [[ ! -f $dir/$1.tar ]] || return 0
  mmdebstrap --quiet --variant=apt --include="$2" bookworm "$dir/partial.tar"
  mv "$dir/partial.tar" "$dir/$1.tar"
}
debian debian rsync,sudo
debian tools gcc,libc6-dev,git,mount
if [[ ! -f $dir/redis.tar ]]; then
  mmdebstrap --quiet --variant=extract --include=redis-tools bookworm "$dir/partial.tar"
  mv "$dir/partial.tar" "$dir/redis.tar"
fi
