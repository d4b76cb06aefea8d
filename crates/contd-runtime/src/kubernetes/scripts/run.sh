# shellcheck shell=dash
# Runs the command that the helper has left, ends all that it started, and notes what it used.
own=/dev/contd
# Where two files are tried, the first is of cgroup v2.
count() {
  for file in "$2" "$3"; do
    [ -r "/sys/fs/cgroup/$file" ] || continue
    while read -r key value; do
      if [ -z "$value" ]; then echo "$1 $key"; elif [ "$key" = "$4" ]; then echo "$4 $value"; fi
    done <"/sys/fs/cgroup/$file"
    return
  done
}
measure() {
  count usage_nsec cpuacct/cpuacct.usage cpu.stat usage_usec
  count peak memory.peak memory/memory.max_usage_in_bytes
  count - memory.events memory/memory.oom_control oom_kill
}
has_others() {
  for process in /proc/[0-9]*; do
    if [ -e "$process/exe" ] && ! [ "$process/exe" -ef $own/busybox ]; then return; fi
  done
  false
}

exec 9>&2 2>/dev/null
trap : TERM INT QUIT
before=$(measure)
# shellcheck source=/dev/null
(exec 2>&9 9>&- && . $own/launch)
code=$?
while [ -e $own/terminating ] && has_others; do $own/busybox sleep 0.05; done
kill -KILL -1
printf '%s\n--\n%s\n--\n%s' "$before" "$(measure)" $code >$own/usage
# What `sudo` started would hold the output open, and ends only with the container.
for process in /proc/[0-9]*; do
  kill -0 "${process##*/}" || [ ! -d "$process" ] || kill -USR1 1
done
exit $code
