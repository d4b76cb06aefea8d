# shellcheck shell=dash disable=SC3045 # BusyBox has read -t.
# The daemon's line to the helper. Each request is a length and then a program. With no request
# for half a minute, the daemon is taken to be gone.
reply() {
  "$@" >/reply 2>&1
  echo "$? $(stat -c %s /reply)"
  cat /reply
}
take() { dd bs="$1" count="$2" iflag=fullblock 2>/dev/null; }

until [ -p /contact ]; do sleep 0.01; done
echo $$ >/contact
while read -r -t 30 size; do eval "$(take "$size" 1)"; done
