//! The code that runs in the spawner, the shims and each container's init. These processes have
//! one thread, which is what makes forking them sound.

mod identity;
mod init;
mod interface;
mod kernel;
mod seccomp;
mod shim;
mod spawner;
mod spec;

pub use spawner::run_helper;

/// The first argument that makes the binary a helper.
pub const HELPER_COMMAND: &str = "internal-helper";
