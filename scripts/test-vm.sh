#!/usr/bin/env bash
# Runs end-to-end tests on the usual user's machine: Debian's kernel, systemd and cgroup v2, as an
# ordinary user who has set nothing up, not even `uidmap`. The guest has no network.
# It is emulated, which works inside any virtual machine and is too slow for CI. Needs root on Debian.
#   test-vm.sh [FILTER...]   the default is the tests of limits
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install-packages.sh e2fsprogs jq mmdebstrap qemu-system-x86
root=${CONTD_TEST_IMAGES:-/var/tmp/contd-test-images}/vm
if [[ ! -e $root/vmlinuz ]]; then
  rm -rf "$root"
  mmdebstrap --quiet --variant=apt \
    --include=linux-image-amd64,systemd-sysv,udev,libpam-systemd,dbus,git,perl,gcc,libc6-dev bookworm "$root"
  useradd --root "$root" --create-home user
fi
mkdir -p "$root/opt/contd"
scripts/test-binaries.sh "$root/opt/contd" --release

cat >"$root/opt/contd/run" <<RUN
set -e
cd
uname -r; id; cat /proc/self/cgroup
export CONTD_TEST_BINARY=/opt/contd/contd
/opt/contd/contd doctor
/opt/contd/e2e --include-ignored --test-threads 1 ${@:-conformance::limits:: embedded::limits}
echo ALL PASSED
RUN
# With PAMName the unit is a login session, as a terminal's shell is.
cat >"$root/etc/systemd/system/tests.service" <<'UNIT'
[Unit]
After=systemd-logind.service systemd-user-sessions.service
[Service]
User=user
PAMName=login
ExecStart=/bin/sh /opt/contd/run
StandardOutput=tty
TTYPath=/dev/ttyS1
ExecStopPost=+/bin/systemctl poweroff --force --force
UNIT
ln -sf ../tests.service "$root/etc/systemd/system/multi-user.target.wants/"

work=$(mktemp -d /var/tmp/contd-vm.XXXXXX)
trap 'rm -rf "$work"' EXIT
mke2fs -q -t ext4 -d "$root" "$work/disk" 4G
timeout 1800 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 3G -nic none -display none -no-reboot \
  -serial null -serial stdio -drive "file=$work/disk,format=raw,if=virtio" \
  -kernel "$root/vmlinuz" -initrd "$root/initrd.img" -append 'root=/dev/vda rw console=ttyS0' </dev/null |
  tee "$work/log"
grep -q 'ALL PASSED' "$work/log"
