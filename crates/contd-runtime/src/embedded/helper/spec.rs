//! The OCI runtime configuration of the `standard` sandbox.
//!
//! Capabilities and seccomp are init's to apply, as libcontainer built without C libraries
//! ignores `linux.seccomp`.

use std::path::Path;

use contd_core::pipeline::{Network, WORKSPACE};
use serde_json::{Value, json};

use super::super::protocol::Launch;
use super::super::rootfs::HOSTNAME;

pub(super) const ROOT: &str = "rootfs";

/// They tell of the host, or steer it.
const MASKED: &[&str] = &[
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY: &[&str] =
    &["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

pub(super) fn config(launch: &Launch, job_dir: &Path) -> Value {
    let mount = |at: &str, kind: &str, options: &[&str]| json!({"destination": at, "type": kind, "source": kind, "options": options});
    let bind = |at: &Path, source: &Path, options: &[&str]| json!({"destination": at.to_string_lossy(), "type": "bind", "source": source.to_string_lossy(), "options": options});
    let shown = |path: &Path| bind(path, path, &["rbind", "rro", "rnosuid", "rnodev"]);
    let mut mounts = vec![
        mount("/proc", "proc", &["nosuid", "nodev", "noexec"]),
        mount("/dev", "tmpfs", &["nosuid", "mode=755", "size=128m"]),
        mount(
            "/dev/pts",
            "devpts",
            &["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"],
        ),
        mount("/dev/shm", "tmpfs", &["nosuid", "nodev", "mode=1777"]),
        // A new sysfs can be mounted only in a network namespace of our own.
        match launch.network {
            Network::Host => shown("/sys".as_ref()),
            _ => mount("/sys", "sysfs", &["nosuid", "nodev", "noexec", "ro"]),
        },
        bind(WORKSPACE.as_ref(), &job_dir.join("workspace"), &["bind"]),
        bind("/output".as_ref(), &job_dir.join("output"), &["bind"]),
        bind("/artifacts".as_ref(), &job_dir.join("artifacts"), &["bind", "rro"]),
    ];
    mounts.extend(launch.binds.iter().map(|path| shown(path)));
    let masked = MASKED.iter().map(Path::new).chain(launch.masked.iter().map(AsRef::as_ref));
    json!({
        "ociVersion": "1.2.0",
        "root": {"path": ROOT},
        "hostname": HOSTNAME,
        "process": {"user": {"uid": 0, "gid": 0}, "args": ["init"], "env": ["HOME=/"], "cwd": "/"},
        "mounts": mounts,
        "linux": {
            "namespaces": [{"type": "mount"}, {"type": "pid"}, {"type": "ipc"}, {"type": "uts"}],
            "maskedPaths": masked.map(Path::to_string_lossy).collect::<Vec<_>>(),
            "readonlyPaths": READ_ONLY,
        },
    })
}
