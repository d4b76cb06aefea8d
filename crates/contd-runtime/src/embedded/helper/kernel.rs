//! System calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigHandler, SigSet, Signal};
use nix::unistd::{ForkResult, Gid, Uid};

use super::super::protocol::Identity;

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Runs `child` in a new process, which then exits.
pub(super) fn fork(child: impl FnOnce()) -> io::Result<()> {
    // SAFETY: helpers have one thread, so the child may do anything.
    if let ForkResult::Child = unsafe { nix::unistd::fork() }? {
        child();
        exit();
    }
    Ok(())
}

/// Ends the process at once, running nothing that it inherited from its parent.
pub(super) fn exit() -> ! {
    // SAFETY: it takes no pointer and does not return.
    unsafe { libc::_exit(0) }
}

/// `SigDfl` or `SigIgn`.
pub(super) fn set_ignored(signal: Signal, ignored: bool) {
    let handler = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither disposition runs our code. It fails only for SIGKILL and SIGSTOP.
    let _ = unsafe { nix::sys::signal::signal(signal, handler) };
}

pub(super) fn make_read_only(mount: BorrowedFd<'_>) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: the path and the attributes outlive the call, and `size` is theirs.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            fd,
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            &attributes,
            size,
        )
    })
}

/// Needs `CAP_SYS_ADMIN`, in return for which setuid programs such as `sudo` keep working.
pub(super) fn apply_seccomp(filter: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: the kernel only reads `len` instructions, and copies them.
    check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) })
}

/// Closes every descriptor above the standard three. The caller must never return to code that
/// owns one.
pub(super) fn close_inherited() -> io::Result<()> {
    // SAFETY: as above, their owners never run again.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) })
}

/// Makes `command` start in its own session as `identity`, with no signal blocked.
pub(super) fn run_as(command: &mut Command, identity: &Identity, can_set_groups: bool) {
    let groups: Vec<_> = identity.groups.iter().copied().map(Gid::from_raw).collect();
    let (uid, gid) = (Uid::from_raw(identity.uid), Gid::from_raw(identity.gid));
    let switch = move || {
        SigSet::empty().thread_set_mask()?;
        nix::unistd::setsid()?;
        if can_set_groups {
            nix::unistd::setgroups(&groups)?;
        }
        nix::unistd::setgid(gid)?;
        Ok(nix::unistd::setuid(uid)?)
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(switch) };
}

/// The kernel's `ifreq`: an interface's name, and a union given as its bytes.
#[repr(C, align(8))]
struct InterfaceRequest([u8; 16], [u8; 24]);

/// `request` must be an ioctl that takes an `ifreq` with no pointer in it.
pub(super) fn configure_interface(
    fd: impl AsFd,
    request: impl TryInto<libc::Ioctl>,
    name: &str,
    value: &[u8],
) -> io::Result<()> {
    let mut argument = InterfaceRequest([0; 16], [0; 24]);
    argument.0[..name.len()].copy_from_slice(name.as_bytes());
    argument.1[..value.len()].copy_from_slice(value);
    let request = request.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    // SAFETY: the argument is as large as an `ifreq`, and outlives the call.
    check(unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), request, &mut argument) })
}

pub(super) fn add_default_route(socket: impl AsFd, interface: &std::ffi::CStr) -> io::Result<()> {
    // SAFETY: all zeros is a valid `rtentry`.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    route.rt_dst.sa_family = libc::AF_INET as _;
    route.rt_genmask.sa_family = libc::AF_INET as _;
    route.rt_flags = libc::RTF_UP;
    route.rt_dev = interface.as_ptr().cast_mut();
    // SAFETY: the route and the name it points to outlive the call, which only reads them.
    check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCADDRT as _, &route) })
}
