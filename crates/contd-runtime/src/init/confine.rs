//! Gives up all that a job must not have, before anything of the image runs.

use anyhow::{Context, Result, ensure};
use contd_core::pipeline::Profile;
use rustix::process::DumpableBehavior;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::seccomp;
use crate::kernel;

/// Docker's default, less `MKNOD` and `NET_RAW`.
pub(crate) const STANDARD_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::AUDIT_WRITE);

pub(crate) fn confine(profile: Profile) -> Result<()> {
    rustix::thread::set_name(c"contd-init")?;
    let bounding = match profile {
        Profile::Privileged => None,
        Profile::Standard => Some(STANDARD_CAPABILITIES),
        Profile::Restricted => {
            rustix::thread::set_no_new_privs(true)?;
            Some(CapabilitySet::empty())
        }
    };
    if let Some(bounding) = bounding {
        filter_system_calls()?;
        keep_only(bounding)?;
    }
    // Keeps the job from this process's memory and from its line to the daemon.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

fn filter_system_calls() -> Result<()> {
    match kernel::apply_seccomp(&seccomp::filter()) {
        // An engine's container may not add a filter without breaking `sudo`, so the engine's must do.
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            ensure!(
                std::fs::read_to_string("/proc/self/status")?.contains("\nSeccomp:\t2"),
                "the engine applies no seccomp filter; turn its default profile on"
            );
            Ok(())
        }
        applied => applied.context("cannot apply the seccomp filter"),
    }
}

/// No program gets more than `bounding`. Init itself keeps what it takes to start and end them.
fn keep_only(bounding: CapabilitySet) -> Result<()> {
    let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in all.filter(|&capability| !bounding.contains(capability)) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            // Past the last one that this kernel has.
            Err(rustix::io::Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    let own = STANDARD_CAPABILITIES;
    let sets =
        CapabilitySets { effective: own, permitted: own, inheritable: CapabilitySet::empty() };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}
