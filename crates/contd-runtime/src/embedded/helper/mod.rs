//! The code that runs in the spawner, the shims and each container's init. These processes have
//! one thread, which is what makes forking them sound.

mod interface;
mod serve;
mod shim;
mod spawner;
mod spec;

pub(crate) use spawner::run_spawner;
