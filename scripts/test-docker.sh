#!/usr/bin/env bash
# A throwaway Docker engine in a network namespace with no route out. Needs root on Debian.
#   test-docker.sh up DIR     start it
#   test-docker.sh down DIR   stop it; its images stay in DIR
#   DIR/enter COMMAND...      run COMMAND in that namespace, with DOCKER_HOST set
set -euo pipefail
[[ $# == 2 ]] || { echo "usage: $0 up|down DIR" >&2; exit 2; }
dir=$(realpath -m "$2")
namespace=docker-$(sha256sum <<<"$dir" | cut -c1-8)
export DOCKER_HOST=unix://$dir/docker.sock
unset DOCKER_CONTEXT

case $1 in
up)
  "$(dirname "$0")/install-packages.sh" docker.io iproute2 iptables
  docker info &>/dev/null && exit
  mkdir -p "$dir"
  [[ -e /run/netns/$namespace ]] || ip netns add "$namespace"
  ip -n "$namespace" link set lo up
  # nsenter, unlike `ip netns exec`, leaves the cgroup mounts under /sys in place.
  printf '#!/bin/sh\nDOCKER_HOST=%s exec nsenter --net=/run/netns/%s "$@"\n' \
    "$DOCKER_HOST" "$namespace" >"$dir/enter"
  chmod +x "$dir/enter"
  rm -f "$dir/pid"
  setsid -f "$dir/enter" dockerd --host "$DOCKER_HOST" --data-root "$dir/data" \
    --exec-root "$dir/exec" --pidfile "$dir/pid" </dev/null &>"$dir/log"
  timeout 60 sh -c 'until docker info >/dev/null 2>&1; do sleep 0.2; done' ||
    { tail "$dir/log" >&2; exit 1; }
  ;;
down)
  if docker info &>/dev/null; then
    pid=$(<"$dir/pid")
    kill "$pid" && timeout 30 tail --pid "$pid" -f /dev/null
  fi
  [[ ! -e /run/netns/$namespace ]] || ip netns delete "$namespace"
  ;;
*) echo "usage: $0 up|down DIR" >&2; exit 2 ;;
esac
