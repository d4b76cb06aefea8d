#!/usr/bin/env bash
# Runs rustfmt, Clippy, ShellCheck and cargo-deny. Needs npm, and micromamba if cargo-deny is missing.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
cargo clippy --locked --all-targets --features contd/editor -- -D warnings
shellcheck .ci/run scripts/*.sh examples/*/*.sh crates/contd-runtime/src/kubernetes/scripts/*.sh

tools=${CARGO_TARGET_DIR:-$PWD/target}/tools
PATH=$PATH:$tools/bin
command -v cargo-deny >/dev/null || micromamba create -qy -p "$tools" -c conda-forge cargo-deny
# `cargo deny check advisories` needs a network, and so is run by hand before a release.
cargo deny --locked check licenses bans sources
