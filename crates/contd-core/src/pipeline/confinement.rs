//! What a job's sandbox allows: its profile, its network and its limits.

use std::fmt;
use std::time::Duration;

use bytesize::{ByteSize, GIB, MIB};
use serde::{Deserialize, Serialize};

use super::diagnostic::Diagnostics;
use super::yaml::{Entry, Node};

pub(super) const RESOURCE_KEYS: [&str; 3] = ["memory", "cpus", "pids"];
/// Unless the job sets a `timeout`.
pub(super) const RESTRICTED_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const RESTRICTED_RESOURCES: Resources =
    Resources { memory_bytes: Some(GIB), cpus: Some(1.0), pids: Some(256) };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Profile {
    Restricted,
    #[default]
    Standard,
    Privileged,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Network {
    #[default]
    Outbound,
    None,
    Host,
}

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    /// Processes and threads.
    pub pids: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    #[serde(rename = "sandbox")]
    pub profile: Profile,
    pub network: Network,
    pub resources: Resources,
}

/// What a restricted job may write, in bytes.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub tmp: u64,
    pub output: u64,
    pub log: u64,
}

impl Confinement {
    /// The profile's defaults, under `resources`.
    pub fn new(profile: Profile, network: Network, resources: Resources) -> Self {
        match profile {
            Profile::Restricted => Self {
                profile,
                network: Network::None,
                resources: resources.or(RESTRICTED_RESOURCES),
            },
            Profile::Standard | Profile::Privileged => Self { profile, network, resources },
        }
    }

    pub fn is_restricted(&self) -> bool {
        self.profile == Profile::Restricted
    }

    /// `None` unless it is restricted. Both directories are memory, and leave a quarter of that.
    pub fn bounds(&self) -> Option<Bounds> {
        let memory = self.resources.memory_bytes.filter(|_| self.is_restricted())?;
        Some(Bounds { tmp: memory / 2, output: memory / 4, log: 16 * MIB })
    }
}

impl Resources {
    pub fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }

    fn or(self, other: Self) -> Self {
        Self {
            memory_bytes: self.memory_bytes.or(other.memory_bytes),
            cpus: self.cpus.or(other.cpus),
            pids: self.pids.or(other.pids),
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits = [
            self.memory_bytes.map(|bytes| format!("{} of memory", ByteSize(bytes))),
            self.cpus.map(|cpus| format!("{cpus} CPU{}", if cpus == 1.0 { "" } else { "s" })),
            self.pids.map(|pids| format!("{pids} processes")),
        ];
        let limits: Vec<_> = limits.into_iter().flatten().collect();
        if limits.is_empty() { f.write_str("none") } else { f.write_str(&limits.join(", ")) }
    }
}

pub(super) fn profile(node: &Node, diagnostics: &mut Diagnostics) -> Option<Profile> {
    let words = [
        ("restricted", Profile::Restricted),
        ("standard", Profile::Standard),
        ("privileged", Profile::Privileged),
    ];
    diagnostics.word(node, "sandbox", &words)
}

pub(super) fn network(node: &Node, diagnostics: &mut Diagnostics) -> Option<Network> {
    let words = [("outbound", Network::Outbound), ("none", Network::None), ("host", Network::Host)];
    diagnostics.word(node, "network", &words)
}

pub(super) fn resources(node: &Node, diagnostics: &mut Diagnostics) -> Resources {
    let mut resources = Resources::default();
    for Entry { key, span, value } in diagnostics.map(node, "`resources`") {
        match &**key {
            "memory" => {
                let help = "write a size with its unit, from `16MiB`, such as `2GiB`";
                resources.memory_bytes = diagnostics.parsed(value, key, help, |text| {
                    let size = text.parse::<ByteSize>().ok()?.as_u64();
                    (16_000_000..1 << 60).contains(&size).then_some(size)
                });
            }
            "cpus" => {
                let help = "write a number from 0.01 to 1024, such as `1.5`";
                resources.cpus = diagnostics.number(value, key, help, 0.01..=1024.0);
            }
            "pids" => {
                let help = "write a whole number from 2 to 1000000, such as `512`";
                resources.pids = diagnostics.number(value, key, help, 2..=1_000_000);
            }
            key => diagnostics.unknown(span, "resource", key, RESOURCE_KEYS.into_iter()),
        }
    }
    resources
}
