#!/usr/bin/env bash
# Installs contd in both ways, and runs the README's example with each, as an ordinary user outside
# the checkout. It makes two release builds, so CI does not run it. Needs root.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d /var/tmp/contd-install.XXXXXX)
trap 'rm -rf "$work"' EXIT

cargo install --locked --git "file://$PWD" --root "$work/from-git" contd
archive=$(scripts/release.sh)
(cd "${archive%/*}" && sha256sum --check "${archive##*/}.sha256")
mkdir "$work/from-archive"
tar -xzf "$archive" -C "$work/from-archive" --strip-components 1
test -s "$work/from-archive/share/man/man1/contd-run.1"

chmod 755 "$work"
for prefix in "$work"/from-*; do
  install -d -o nobody "$prefix/home"
  # shellcheck disable=SC2016
  setpriv --reuid nobody --regid nogroup --clear-groups env -i -C "$prefix/home" HOME="$prefix/home" PATH="$prefix/bin:/usr/bin:/bin" \
    sh -ec 'cp -r "$0" hello; trap "contd daemon stop" EXIT; contd -C hello run' "$work/from-archive/share/doc/contd/examples/hello"
done
