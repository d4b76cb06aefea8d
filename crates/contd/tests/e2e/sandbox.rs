//! What a job can see and do.

use crate::harness::image::rootfs;
use crate::harness::{Outcome, Project, eventually, processes};

/// A script that prints each of `commands` that succeeds.
fn which_succeed(commands: &[&str]) -> String {
    commands
        .iter()
        .map(|command| format!("if ({command}) >/dev/null 2>&1; then echo {command:?}; fi\n"))
        .collect()
}

#[test]
fn a_job_has_seccomp_few_capabilities_and_its_own_processes() {
    let project = Project::job(
        r"grep -E '^(CapBnd|CapEff|NoNewPrivs|Seccomp):' /proc/self/status | xargs; hostname; echo $$; ls /proc/self/fd | xargs; umask",
        "",
    );
    assert_eq!(
        project.passes(),
        "CapEff: 00000000a00405fb CapBnd: 00000000a00405fb NoNewPrivs: 0 Seccomp: 2\ncontd\n2\n0 1 2 3\n0022\n"
    );
}

#[test]
fn a_job_cannot_reach_past_its_sandbox() {
    let refused = which_succeed(&[
        "touch /usr/bin/new",
        "mount -t tmpfs none /tmp",
        "unshare --user true",
        "mknod /tmp/null c 1 3",
        "chmod 666 /dev/null",
        "test -w /proc/sys/kernel/core_pattern",
        "ls /proc/1/fd/0",
        "cat /proc/1/environ",
        "head -c1 /proc/1/exe",
        "perl -e 'socket(S, 40, 1, 0) or die'",
        "echo this one works",
    ]);
    assert_eq!(Project::job(&refused, "").passes(), "echo this one works\n");
}

#[test]
fn nothing_of_the_callers_environment_reaches_a_job() {
    let project = Project::job(
        "env | cut -d= -f1 | sort | xargs; echo $CI $CONTD_JOB $CONTD_STAGE $CONTD_RUN",
        "",
    );
    Outcome::of(project.command(&["run"]).envs([("PRIVATE", "x"), ("HTTPS_PROXY", "x")])).exits(0);
    assert_eq!(
        project.log("job"),
        "CI CONTD_BRANCH CONTD_COMMIT CONTD_JOB CONTD_RUN CONTD_STAGE HOME LANG PATH PWD SHLVL _\ntrue job default 1\n"
    );
}

#[test]
fn the_host_image_shows_toolchains_and_no_other_part_of_the_home() {
    let project = Project::new("");
    let home = project.temp.path().display();
    project.sh(
        r"cd; mkdir -p .cargo/bin .ssh tools/bin; touch .cargo/credentials.toml .ssh/id_ed25519
        for tool in .cargo/bin/one tools/bin/two; do printf '#!/bin/sh\necho %s\n' $tool >$tool; chmod +x $tool; done",
    );
    project.configure("host_paths = ['~/tools']");
    let changes =
        which_succeed(&["touch $(command -v one)", "cat /etc/shadow", "ls /usr/local/etc/*"]);
    project.set_job(
        &format!("one; two; ls -A ~; cd {home}; find . -type f | sort | xargs\n{changes}"),
        "",
    );
    assert_eq!(
        project.passes(),
        ".cargo/bin/one\ntools/bin/two\n./.cargo/bin/one ./tools/bin/two\n"
    );

    project.configure("host_paths = ['~']");
    project.set_job(
        &format!("cd {home}; ls .ssh; find 'my project' 'contd home' -type f -size +0"),
        "",
    );
    assert_eq!(
        project.passes(),
        "id_ed25519\n",
        "the checkout and contd's files stay hidden even so"
    );
}

#[test]
fn a_sandbox_that_was_started_ahead_never_shows_a_replaced_toolchain() {
    let project = Project::job("tool", "");
    project.configure("host_paths = ['~/sdk']");
    for version in ["1", "2"] {
        project.sh(&format!("cd; rm -rf sdk; mkdir -p sdk/bin; echo echo {version} >sdk/bin/tool; chmod +x sdk/bin/tool"));
        assert_eq!(project.passes().trim(), version);
        let daemon = project.daemon_pid();
        eventually("a sandbox is ready", || {
            processes::below(daemon).iter().any(|(_, name)| name == "contd-init")
        });
    }
}

#[test]
fn a_job_with_no_network_has_only_its_own_loopback() {
    let host = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let reach = which_succeed(&[&format!(
        "exec 3<>/dev/tcp/127.0.0.1/{}",
        host.local_addr().unwrap().port()
    )]);
    let project = Project::job(
        &format!("{reach} tail -n +2 /proc/net/route; cat /sys/class/net/lo/flags"),
        "",
    );
    assert_eq!(project.passes(), "0x9\n");
    project.set_job(&reach, "network: host");
    project.contd(&["run", "--allow-privileged"]).exits(0).says("job | exec");
}

#[test]
fn another_user_runs_or_is_refused_with_the_remedy() {
    let project = Project::job("id -u", "user: 1000");
    let outcome = project.contd(&["run"]);
    let map = std::fs::read_to_string(format!("/proc/{}/uid_map", project.daemon_pid())).unwrap();
    let has_one_id = map.lines().count() == 1 && map.trim().ends_with(" 1");
    if has_one_id {
        outcome.exits(1).says("/etc/subuid")
    } else {
        outcome.exits(0).says("job | 1000")
    };
}

#[test]
#[ignore = "needs images and subordinate ids"]
fn sudo_and_apt_get_work_and_their_changes_are_thrown_away() {
    let script = r"test ! -e /opt/made
useradd -m app; echo 'app ALL=NOPASSWD: ALL' >/etc/sudoers.d/app
mkdir -p /tmp/p/DEBIAN /tmp/p/opt; touch /tmp/p/opt/made
printf 'Package: p\nVersion: 1\nArchitecture: all\nMaintainer: t\nDescription: t\n' >/tmp/p/DEBIAN/control
dpkg-deb -b /tmp/p /tmp/p.deb >&2
su app -c 'sudo apt-get install -qq /tmp/p.deb' >&2
ls /opt; stat -c %G /etc/shadow; false | true";
    let project = Project::job(script, "image: debian:test");
    project
        .contd(&["image", "load", rootfs("debian").to_str().unwrap(), "--tag", "debian:test"])
        .exits(0);
    for _ in 0..2 {
        assert!(project.fails().contains("false | true"), "{:?}", project.contd(&["logs", "job"]));
        assert_eq!(project.log("job"), "made\nshadow\n");
    }
}
