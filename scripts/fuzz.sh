#!/usr/bin/env bash
# Fuzzes contd's parsers with libFuzzer, from the same seeds each time. Needs a C++ compiler.
#   fuzz.sh SECONDS [TARGET...]   pipeline, redactor, evidence, layer, packets, tools; all by default
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=${1:?usage: $0 SECONDS [TARGET...]}
targets=("${@:2}")
((${#targets[@]})) || targets=(pipeline redactor evidence layer packets tools)

command -v cargo-fuzz >/dev/null || cargo install --locked cargo-fuzz
cp Cargo.lock fuzz/
# The sanitizers need a nightly compiler.
cargo fuzz build --sanitizer none --codegen-units 16 parsers
for target in "${targets[@]}"; do
  corpus=fuzz/corpus/$target
  mkdir -p "$corpus" fuzz/artifacts
  case $target in
  pipeline) awk -v to="$corpus/" '/^```/ { file = /yaml/ ? to NR : ""; next } file { print >file }' docs/*.md ;;
  layer) tar -cf "$corpus/seed" -C examples hello --transform 's/$/.wh./' .././fuzz/words 2>/dev/null ;;
  esac
  echo "== $target"
  CONTD_FUZZ=$target "$(echo fuzz/target/*/release/parsers)" "$corpus" -seed=1 -dict=fuzz/words -max_total_time="$seconds" \
    -timeout=10 -artifact_prefix="fuzz/artifacts/$target-" -verbosity=0 -print_final_stats=1 2>&1 | grep -v '^"\|^#'
done
