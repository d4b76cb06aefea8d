//! DNS. The host's resolvers are often on its loopback, which a job cannot reach, so each stands
//! behind a virtual address that relays port 53 alone.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};

use contd_core::pipeline::Network;

/// The C library uses at most three.
pub(super) const VIRTUAL_NAMESERVERS: [Ipv4Addr; 3] =
    [Ipv4Addr::new(192, 0, 0, 3), Ipv4Addr::new(192, 0, 0, 4), Ipv4Addr::new(192, 0, 0, 5)];

pub(in crate::embedded) struct Resolver {
    pub nameservers: Vec<SocketAddr>,
    file: String,
}

impl Resolver {
    pub(in crate::embedded) fn of_host() -> Self {
        Self::parse(std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default())
    }

    fn parse(file: String) -> Self {
        let listed = file
            .lines()
            .filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next());
        let mut nameservers: Vec<_> =
            listed.filter_map(address).take(VIRTUAL_NAMESERVERS.len()).collect();
        if nameservers.is_empty() {
            nameservers.push((Ipv4Addr::LOCALHOST, 53).into());
        }
        Self { nameservers, file }
    }

    /// The job's `/etc/resolv.conf`.
    pub(in crate::embedded) fn file_for(&self, network: Network) -> String {
        match network {
            Network::None => String::new(),
            Network::Host => self.file.clone(),
            Network::Outbound => {
                let kept = self.file.lines().filter(|line| {
                    ["search", "domain", "options"].iter().any(|key| line.starts_with(key))
                });
                let mut file: String = kept.flat_map(|line| [line, "\n"]).collect();
                for nameserver in &VIRTUAL_NAMESERVERS[..self.nameservers.len()] {
                    let _ = writeln!(file, "nameserver {nameserver}");
                }
                file
            }
        }
    }
}

/// Home routers announce themselves as `fe80::1%wlan0`.
fn address(text: &str) -> Option<SocketAddr> {
    let Some((ip, interface)) = text.split_once('%') else {
        return Some((text.parse::<IpAddr>().ok()?, 53).into());
    };
    let scope = interface.parse().or_else(|_| nix::net::if_::if_nametoindex(interface)).ok()?;
    Some(SocketAddrV6::new(ip.parse().ok()?, 53, 0, scope).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_job_keeps_the_search_list_and_gets_virtual_nameservers() {
        let resolver = Resolver::parse(
            "# made\nnameserver 127.0.0.53\nsearch corp.example\nnameserver fe80::1%1\n".to_owned(),
        );
        assert_eq!(
            resolver.nameservers,
            ["127.0.0.53:53".parse().unwrap(), "[fe80::1%1]:53".parse().unwrap()]
        );
        assert_eq!(
            resolver.file_for(Network::Outbound),
            "search corp.example\nnameserver 192.0.0.3\nnameserver 192.0.0.4\n"
        );
    }
}
