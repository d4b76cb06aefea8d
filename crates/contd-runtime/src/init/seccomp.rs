//! The system calls that a job may not make.
//!
//! The filter is short on purpose: the kernel compiles it for every sandbox, in time that grows
//! with its length. It refuses by number what is listed here, and by range all that is newer than
//! this list, so a new kernel opens nothing.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter,
};

use serde_json::json;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xC000_00B7;

/// `mseal`, of Linux 6.10.
const NEWEST_KNOWN: u32 = 462;

const DENIED: &[c_long] = &[
    // Mounts and namespaces.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_unshare,
    libc::SYS_setns,
    libc::SYS_open_by_handle_at,
    // The machine itself.
    libc::SYS_reboot,
    libc::SYS_kexec_load,
    libc::SYS_kexec_file_load,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_acct,
    libc::SYS_settimeofday,
    libc::SYS_clock_settime,
    libc::SYS_syslog,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
    libc::SYS_vhangup,
    libc::SYS_migrate_pages,
    libc::SYS_move_pages,
    // Keyrings have no namespace.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // Large parts of the kernel that builds do without.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_fanotify_init,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_iopl,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_ioperm,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_uselib,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_ustat,
];

const NEW_NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// Others, such as vsock, reach past the network namespace or load kernel modules.
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// Offsets in `seccomp_data`; the last is the low half of the first argument.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;

/// Docker's default refuses these too, and its root may be the machine's.
const DENIED_IN_AN_ENGINE: &[&str] = &[
    "get_mempolicy",
    "kcmp",
    "lookup_dcookie",
    "mbind",
    "pidfd_getfd",
    "process_madvise",
    "set_mempolicy",
    "set_mempolicy_home_node",
    "sysfs",
];

/// The same rules as a profile for Docker. Its default has them for three architectures, and
/// the engine compiles those at every container's start.
pub(crate) fn engine_profile() -> String {
    let allow = |names: &[&str], arguments| json!({"names": names, "action": "SCMP_ACT_ALLOW", "args": arguments});
    let has_own_rule = [libc::SYS_clone, libc::SYS_clone3, libc::SYS_socket, libc::SYS_socketpair];
    let known = syscalls::Sysno::iter().filter(|call| call.id().cast_unsigned() <= NEWEST_KNOWN);
    let plain = known
        .filter(|call| ![DENIED, &has_own_rule].concat().contains(&call.id().into()))
        .map(|call| call.name());
    let mut rules = vec![
        allow(
            &plain.filter(|name| !DENIED_IN_AN_ENGINE.contains(name)).collect::<Vec<_>>(),
            json!([]),
        ),
        allow(
            &["clone"],
            json!([{"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": NEW_NAMESPACES, "valueTwo": 0}]),
        ),
        json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSYS}),
    ];
    rules.extend(SOCKET_FAMILIES.map(|family| {
        allow(
            &["socket", "socketpair"],
            json!([{"index": 0, "op": "SCMP_CMP_EQ", "value": family}]),
        )
    }));
    json!({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": rules}).to_string()
}

pub(super) fn filter() -> Vec<sock_filter> {
    let op = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let load = |offset| op(BPF_LD | BPF_W | BPF_ABS, offset);
    let allow = op(BPF_RET, libc::SECCOMP_RET_ALLOW);
    let fail = |errno: i32| op(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32);
    let when = |test: u32, value: u32, then: &[sock_filter]| {
        [&[sock_filter { jf: then.len() as u8, ..op(BPF_JMP | test, value) }], then].concat()
    };

    let mut filter = vec![
        load(ARCH),
        sock_filter { jt: 1, ..op(BPF_JMP | BPF_JEQ, ARCHITECTURE) },
        fail(libc::ENOSYS),
    ];
    filter.push(load(NUMBER));
    filter.extend(when(BPF_JGT, NEWEST_KNOWN, &[fail(libc::ENOSYS)]));
    // Its flags are behind a pointer. The C library falls back to `clone`.
    filter.extend(when(BPF_JEQ, libc::SYS_clone3 as u32, &[fail(libc::ENOSYS)]));

    let namespaces = when(BPF_JSET, NEW_NAMESPACES as u32, &[fail(libc::EPERM)]);
    filter.extend(when(
        BPF_JEQ,
        libc::SYS_clone as u32,
        &[&[load(FIRST_ARGUMENT)], &namespaces[..], &[allow]].concat(),
    ));
    let families = SOCKET_FAMILIES.map(|family| when(BPF_JEQ, family as u32, &[allow])).concat();
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        filter.extend(when(
            BPF_JEQ,
            call as u32,
            &[&[load(FIRST_ARGUMENT)], &families[..], &[fail(libc::EAFNOSUPPORT)]].concat(),
        ));
    }
    filter.extend(DENIED.iter().flat_map(|&call| when(BPF_JEQ, call as u32, &[fail(libc::EPERM)])));
    filter.push(allow);
    filter
}
