//! The built binary, driven as a user would. Each test has its own workspace, home and daemon.
//!
//! Plain `cargo test` runs those that need only `image: host`. The ignored ones need images, a
//! registry, a network or more than one user id, which `scripts/test-real-parts.sh` provides.

mod api;
mod artifacts;
mod cancel;
mod commands;
mod daemon;
mod harness;
mod images;
mod network;
mod sandbox;
mod scripts;
mod secrets;
mod terminal;
mod workspace;
