#!/usr/bin/env bash
# Builds the release archive and its checksum in target/release-archive. Needs jq and npm.
set -euo pipefail
cd "$(dirname "$0")/.."
host=$(rustc -vV | sed -n 's/^host: //p')
metadata=$(cargo metadata --locked --format-version 1 --filter-platform "$host")
target=$(jq -r .target_directory <<<"$metadata")
cargo build --locked --release --package contd --features editor

contd=$target/release/contd
name=$("$contd" --version | tr ' ' -)-$host
dir=$target/release-archive/$name
rm -rf "$dir"
mkdir -p "$dir"/{bin,share/man/man1,share/doc/contd}
install -s "$contd" "$dir/bin/"
"$contd" manual "$dir/share/man/man1"
for place in bash:bash-completion/completions/contd zsh:zsh/site-functions/_contd fish:fish/vendor_completions.d/contd.fish; do
  "$contd" completions "${place%%:*}" | install -D -m 644 /dev/stdin "$dir/share/${place#*:}"
done
cp -r README.md CHANGELOG.md ARCHITECTURE.md LICENSE-* docs examples "$dir/share/doc/contd/"

# The licence of each crate in the binary, with the notices of the C libraries and the editor that it brings.
used=$(cargo tree --locked --package contd --edges normal,build --prefix none --format '{p}' | cut -d' ' -f1,2)
{
  jq -r --arg used "$used" '.packages[] | select(.source and (.name + " v" + .version | IN($used | splits("\n"))))
    | "\(.name) \(.version): \(.license // "see below")", .manifest_path' <<<"$metadata" |
    while read -r title && read -r manifest; do
      printf '\n==== %s\n\n' "$title"
      find "${manifest%/*}" -maxdepth 2 -type f -iregex '.*/\(licen[sc]e\|copying\|notice\)[^/]*' -print0 | sort -z | xargs -0r cat
    done
  printf '\n==== monaco-editor\n\n'
  find "$target/release/build" -path '*/contd-web-*/out/bundle/NOTICES' -exec cat {} \; -quit
} >"$dir/share/doc/contd/THIRD-PARTY-LICENSES"

cd "$dir/.."
chmod -R u=rwX,go=rX "$name"
tar --sort=name --owner 0 --group 0 --numeric-owner -czf "$name.tar.gz" "$name"
sha256sum "$name.tar.gz" >"$name.tar.gz.sha256"
echo "$PWD/$name.tar.gz"
