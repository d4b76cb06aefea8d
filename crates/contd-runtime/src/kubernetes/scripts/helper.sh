# shellcheck shell=dash disable=SC3045 # BusyBox has read -t.
# Process 1 of the helper. The job's container ends when this does, as its pipe closes.
set -e
mkfifo /contact /dev/contd/alive
exec 3<>/dev/contd/alive 4<>/contact
chmod 1777 /dev/contd
cp "$(readlink -f /proc/$$/exe)" /dev/contd/busybox.new
mv /dev/contd/busybox.new /dev/contd/busybox
read -r -t 30 control <&4 || exit 0
while kill -0 "$control" 2>/dev/null; do sleep 1; done
