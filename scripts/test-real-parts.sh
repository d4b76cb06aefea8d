#!/usr/bin/env bash
# Runs the whole end-to-end suite on real images, a registry and a network: as root, as an ordinary
# user, and (what needs none of those) as a user with no subordinate ids. Needs root on Debian.
#   test-real-parts.sh [FILTER...]
# The users, mounts and networks exist only in namespaces that end with this script.
set -euo pipefail
cd "$(dirname "$0")/.."
images=${CONTD_TEST_IMAGES:-/var/tmp/contd-test-images}

if [[ ! -v CONTD_TEST_NETWORK ]]; then
  scripts/install-packages.sh apache2-utils docker-registry iproute2 jq openssl python3 skopeo uidmap
  scripts/test-images.sh "$images"
  work=$(mktemp -d /var/tmp/contd-test.XXXXXX)
  trap 'rm -rf "$work"' EXIT
  # Other users may not be able to enter the checkout.
  cargo test --locked --no-run --message-format=json-render-diagnostics |
    jq -r 'select(.executable and (.target.name == "e2e" or (.profile.test | not))) | .target.name, .executable' |
    while read -r name && read -r path; do install -m 755 "$path" "$work/$name"; done
  chmod 755 "$work"
  CONTD_TEST_NETWORK=$work unshare --cgroup --mount --net --pid --fork --kill-child --mount-proc \
    scripts/test-real-parts.sh "$@"
  exit
fi

cd "$CONTD_TEST_NETWORK"
replace() { cat >"${1##*/}" && chmod 644 "${1##*/}" && mount --bind "${1##*/}" "$1"; }
printf '%s\n' root:x:0:0::/root:/bin/sh ordinary:x:4001:4001::/:/bin/sh single:x:4002:4002::/:/bin/sh |
  replace /etc/passwd
for file in /etc/subuid /etc/subgid; do echo ordinary:300000:65536 | replace $file; done
printf '%s\n' 'nameserver 127.0.0.53' 'search test' | replace /etc/resolv.conf
mkdir -m 755 devices memory small
mount -t tmpfs tmpfs memory
mount -t tmpfs -o size=64m tmpfs small

# This namespace is the jobs' host. The world is another, at the far end of a cable.
mount -t tmpfs tmpfs /run
ip netns add world
ip link add cable type veth peer name cable netns world
ip address add 198.51.100.1/24 dev cable
for address in 198.51.100.2/24 169.254.7.7/16; do ip -n world address add $address dev cable; done
ip link set lo up && ip link set cable up && ip -n world link set cable up
ip route add default via 198.51.100.2
ip netns exec world ./test-servers world &
./test-servers dns &

suite() {
  echo "== as $1"
  setpriv --reuid "$1" --regid "$(id -g "$1")" --clear-groups \
    env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin CONTD_TEST_BINARY="$PWD/contd" \
    CONTD_TEST_IMAGES="$images" CONTD_TEST_NETWORK="$PWD" CONTD_TEST_SMALL_DISK="$PWD/small" \
    CONTD_TEST_TMPFS="$PWD/memory" ./e2e --quiet --test-threads 4 "${@:2}"
}
# Machines mount these differently: first as WSL does, and last as systemd does.
for path in /proc /sys; do mount -o remount,bind,noatime $path; done
suite single "$@"
for path in /proc /sys; do mount -o remount,bind,atime,relatime $path; done
# Most distributions let every user open the tun device.
mount -t tmpfs tmpfs devices && mknod -m 666 devices/tun c 10 200 && mount --bind devices/tun /dev/net/tun
suite root --include-ignored "$@"
mount -t tmpfs tmpfs /sys/fs/cgroup && mount -t cgroup2 cgroup2 /sys/fs/cgroup
suite ordinary --include-ignored "$@"
