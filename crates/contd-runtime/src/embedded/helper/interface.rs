//! Sets up the interfaces of a new network namespace.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketType};

use super::super::net::{JOB_ADDRESS, MTU, TUN_DEVICE};
use crate::kernel::{add_default_route, configure_interface};

const TUN: &std::ffi::CStr = c"eth0";
/// The kernel drops what does not fit, and TCP then waits to send it again.
const QUEUE_LENGTH: i32 = 10_000;
const UP: [u8; 2] = (libc::IFF_UP as i16).to_ne_bytes();

fn socket() -> io::Result<OwnedFd> {
    Ok(rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?)
}

pub(super) fn set_up_loopback() -> io::Result<()> {
    // As under Docker, any user may listen on port 80.
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
    configure_interface(socket()?, libc::SIOCSIFFLAGS, "lo", &UP)
}

/// Returns the device through which every packet for the outside leaves.
pub(super) fn set_up_tun() -> io::Result<File> {
    // Only IPv4 is relayed. The file is missing where the kernel has no IPv6 to turn off.
    let _ = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
    let name = &TUN.to_string_lossy();
    let tun = File::options().read(true).write(true).open(TUN_DEVICE)?;
    configure_interface(
        &tun,
        libc::TUNSETIFF,
        name,
        &((libc::IFF_TUN | libc::IFF_NO_PI) as i16).to_ne_bytes(),
    )?;
    let socket = socket()?;
    configure_interface(&socket, libc::SIOCSIFADDR, name, &socket_address(JOB_ADDRESS))?;
    configure_interface(&socket, libc::SIOCSIFMTU, name, &(MTU as i32).to_ne_bytes())?;
    // This one takes the host's root. The default of 500 packets serves, less well.
    let _ = configure_interface(&socket, libc::SIOCSIFTXQLEN, name, &QUEUE_LENGTH.to_ne_bytes());
    configure_interface(&socket, libc::SIOCSIFFLAGS, name, &UP)?;
    add_default_route(&socket, TUN)?;
    Ok(tun)
}

/// A `sockaddr_in` with no port.
fn socket_address(address: Ipv4Addr) -> Vec<u8> {
    [&(libc::AF_INET as u16).to_ne_bytes()[..], &[0, 0], &address.octets()].concat()
}
