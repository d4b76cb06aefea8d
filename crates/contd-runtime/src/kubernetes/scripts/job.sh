# shellcheck shell=dash
# Process 1 of the job's container. It tells what the image is like, and then reaps orphans until
# the helper's pipe closes.
own=/dev/contd
exec 3<$own/alive
uid=$($own/busybox id -u)
if [ "${HOME:-/}" = / ]; then if [ "$uid" = 0 ]; then HOME=/root; else HOME=/tmp; fi; fi
[ -d /tmp ] || $own/busybox mkdir -m 1777 /tmp
[ -d "$HOME" ] || $own/busybox mkdir -p "$HOME" || { HOME=$own/home && $own/busybox mkdir $HOME; }
find_shell() {
  local IFS=:
  for name in bash sh; do
    for dir in $PATH /usr/local/bin /usr/bin /bin; do
      if [ -f "$dir/$name" ] && [ -x "$dir/$name" ]; then echo "$dir/$name" && return; fi
    done
  done
}
{
  printf '%s\0' "$uid" "$($own/busybox id -g)" "$HOME" "$(find_shell)"
  $own/busybox cat /proc/1/environ
} >$own/identity.new
$own/busybox mv $own/identity.new $own/identity

trap exit USR1
# The reader is a child, which a job may kill.
until
  (read -r _ <&3 || :) &
  wait $!
do :; done 2>/dev/null
