//! A cgroup for each sandbox, which sets its limits and counts what it uses.
//!
//! They lie below the spawner's own cgroup, so that what bounds contd bounds its jobs.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use contd_core::pipeline::Resources;
use contd_fs::Dir;

use super::job_dir::Scratch;

pub(super) const ROOT: &str = "/sys/fs/cgroup";
const CPU_PERIOD_MICROS: f64 = crate::CPU_PERIOD_MICROS as f64;

/// The controllers of a v1 hierarchy, as `/proc/self/cgroup` lists them; empty for v2.
pub(super) type Hierarchy = String;

fn is_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// Starts the program that follows in a cgroup that systemd leaves to it; `None` with no systemd to ask.
pub(super) fn in_delegated_scope() -> Option<Command> {
    let uid = rustix::process::geteuid();
    let run = if uid.is_root() {
        "/run".into()
    } else {
        PathBuf::from(format!("/run/user/{}", uid.as_raw()))
    };
    (is_v2() && run.join("systemd/private").exists()).then(|| {
        let mut command = Command::new("systemd-run");
        command.env_clear().env("XDG_RUNTIME_DIR", run).args((!uid.is_root()).then_some("--user"));
        command.args([
            "--scope",
            "--quiet",
            "--collect",
            "--description=contd jobs",
            "--property=Delegate=yes",
            "--",
        ]);
        command
    })
}

/// This daemon's place in one hierarchy.
struct Branch {
    hierarchy: Hierarchy,
    path: PathBuf,
    controllers: Vec<String>,
}

#[derive(Default)]
pub(super) struct Cgroups {
    branches: Vec<Branch>,
    next: AtomicU64,
}

impl Cgroups {
    /// Takes what this account may have. `name` is the same for each daemon of one home, so that
    /// the next one removes what a crash left.
    pub(super) fn claim(spawner: u32, name: &str) -> Self {
        let memberships = fs::read_to_string(format!("/proc/{spawner}/cgroup")).unwrap_or_default();
        let branch = |line: &str| {
            let (hierarchy, own) = line.split_once(':')?.1.split_once(":/")?;
            let is_used = |name| matches!(name, "memory" | "cpu" | "cpuacct" | "pids");
            if !(if is_v2() { hierarchy.is_empty() } else { hierarchy.split(',').any(is_used) }) {
                return None;
            }
            let path = Path::new(ROOT).join(hierarchy).join(own).join(name);
            remove_branch(&path);
            fs::create_dir_all(&path).ok()?;
            let controllers = if is_v2() {
                enable_controllers(&path, spawner).inspect_err(|_| remove_branch(&path)).ok()?
            } else {
                hierarchy.split(',').map(str::to_owned).collect()
            };
            Some(Branch { hierarchy: hierarchy.to_owned(), path, controllers })
        };
        // A crash may have left sandboxes that are still dying, under the first numbers.
        Self {
            branches: memberships.lines().filter_map(branch).collect(),
            next: (u64::from(spawner) << 20).into(),
        }
    }

    /// Fails, with the remedy, unless each limit can be enforced.
    pub(super) fn check(&self, resources: &Resources) -> Result<()> {
        let has = |name: &&str| self.branches.iter().any(|branch| branch.has(name));
        let missing: Vec<_> = needed_controllers(resources).filter(|name| !has(name)).collect();
        let remedy = match () {
            () if missing.is_empty() => return Ok(()),
            () if !is_v2() => {
                "With cgroup v1 only root can: boot with `systemd.unified_cgroup_hierarchy=1`"
            }
            () if self.branches.is_empty() => {
                "It takes a systemd user session: log in, or run `sudo loginctl enable-linger $USER`"
            }
            () => {
                "Have systemd delegate them: `sudo systemctl edit user@.service`, add `[Service]` and `Delegate=cpu memory pids`, and log in again"
            }
        };
        bail!(
            "limits cannot be enforced, as contd cannot use the cgroup controllers {}. {remedy}. Then run `contd daemon stop`",
            missing.join(", ")
        )
    }

    pub(super) fn create(&self, resources: &Resources, scratch: &Arc<Scratch>) -> Result<Cgroup> {
        self.check(resources)?;
        let name = format!("{:x}", self.next.fetch_add(1, Ordering::Relaxed));
        let mut cgroup = Cgroup { paths: Vec::new(), scratch: scratch.clone() };
        for branch in &self.branches {
            let mut wanted = needed_controllers(resources).chain(["memory", "cpuacct"]);
            if wanted.any(|controller| branch.has(controller)) {
                let path = branch.path.join(&name);
                fs::create_dir_all(&path).map_err(contd_fs::at(&path))?;
                cgroup.paths.push((branch.hierarchy.clone(), path.clone()));
                // Any user of the job may read its limits.
                rustix::fs::chmod(&path, 0o755.into())?;
                branch.limit(&path, resources).context("cannot set the job's limits")?;
            }
        }
        Ok(cgroup)
    }

    /// Under systemd, the scope goes by itself with the spawner.
    pub(super) fn release(&self) {
        self.branches.iter().for_each(|branch| remove_branch(&branch.path));
    }
}

fn needed_controllers(resources: &Resources) -> impl Iterator<Item = &'static str> + use<> {
    let Resources { memory_bytes, cpus, pids } = resources;
    [memory_bytes.and(Some("memory")), cpus.and(Some("cpu")), pids.and(Some("pids"))]
        .into_iter()
        .flatten()
}

/// In v2 a cgroup holds processes or hands controllers down, never both. So the spawner moves to a leaf.
fn enable_controllers(branch: &Path, spawner: u32) -> Result<Vec<String>> {
    let (own, leaf) = (branch.with_file_name(""), branch.join("spawner"));
    let move_to = |cgroup: &Path| fs::write(cgroup.join("cgroup.procs"), spawner.to_string());
    fs::create_dir_all(&leaf)?;
    move_to(&leaf)?;
    let hand_down = |name: &&str| {
        [&own, branch]
            .iter()
            .all(|dir| fs::write(dir.join("cgroup.subtree_control"), format!("+{name}")).is_ok())
    };
    // Memory first: it alone is refused while other processes share the cgroup, which the others would spoil for them.
    let has_memory = hand_down(&"memory");
    ensure!(has_memory || move_to(&own).is_err(), "the cgroup is not ours alone");
    Ok(["memory", "cpu", "pids"].into_iter().filter(hand_down).map(str::to_owned).collect())
}

/// The kernel removes only a cgroup that is empty.
fn remove_branch(path: &Path) {
    fs::read_dir(path)
        .into_iter()
        .flatten()
        .flatten()
        .for_each(|entry| _ = fs::remove_dir(entry.path()));
    let _ = fs::remove_dir(path);
}

impl Branch {
    fn has(&self, controller: &str) -> bool {
        self.controllers.iter().any(|name| name == controller)
    }

    fn limit(&self, path: &Path, resources: &Resources) -> io::Result<()> {
        let set = |file: &str, value: String| {
            let file = path.join(file);
            fs::write(&file, value).map_err(contd_fs::at(&file))
        };
        // The file is missing where the kernel does not count swap.
        let set_if_there =
            |file: &str, value| if path.join(file).exists() { set(file, value) } else { Ok(()) };
        let is_v2 = self.hierarchy.is_empty();
        match resources.memory_bytes.filter(|_| self.has("memory")) {
            Some(bytes) if is_v2 => {
                set("memory.max", bytes.to_string())?;
                set_if_there("memory.swap.max", "0".to_owned())?;
            }
            Some(bytes) => {
                set("memory.limit_in_bytes", bytes.to_string())?;
                set_if_there("memory.memsw.limit_in_bytes", bytes.to_string())?;
                set("memory.swappiness", "0".to_owned())?;
            }
            None => {}
        }
        // The period is the kernel's default.
        if let Some(cpus) = resources.cpus.filter(|_| self.has("cpu")) {
            set(
                if is_v2 { "cpu.max" } else { "cpu.cfs_quota_us" },
                format!("{:.0}", cpus * CPU_PERIOD_MICROS),
            )?;
        }
        // One more for init.
        resources
            .pids
            .filter(|_| self.has("pids"))
            .map_or(Ok(()), |pids| set("pids.max", (pids + 1).to_string()))
    }
}

/// Removed in the background when dropped.
pub(super) struct Cgroup {
    paths: Vec<(Hierarchy, PathBuf)>,
    scratch: Arc<Scratch>,
}

impl Cgroup {
    pub(super) fn open(&self) -> io::Result<Vec<(Hierarchy, Dir)>> {
        self.paths
            .iter()
            .map(|(hierarchy, path)| Ok((hierarchy.clone(), Dir::open(path)?)))
            .collect()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let mut paths = std::mem::take(&mut self.paths);
        self.scratch.in_background(async move {
            // Its processes are on their way out, and v1 sends no word when the last has gone.
            for pause in (3..14).map(|power| Duration::from_millis(1 << power)) {
                if paths.is_empty() {
                    break;
                }
                tokio::time::sleep(pause).await;
                paths.retain(|(_, path)| {
                    fs::remove_dir(path).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy)
                });
            }
        });
    }
}
