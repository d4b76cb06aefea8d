//! What is particular to a cluster.

use std::collections::BTreeSet;

use rustix::process::Signal;

use crate::harness::{
    Outcome, Project, canary, cluster, eventually, files_holding, image, processes,
};

fn on_cluster(script: &str, fields: &str) -> Project {
    let project = Project::on("kubernetes");
    project.set_job(script, fields);
    project
}

fn pod(project: &Project) -> String {
    project.listed("pods", "{.metadata.name}").remove(0)
}

fn earlier_failure(project: &Project) -> String {
    project.status()["jobs"][0]["earlier_failures"][0].as_str().unwrap_or_default().to_owned()
}

#[test]
#[ignore = "needs a cluster"]
fn what_a_cluster_cannot_give_is_refused_and_a_cache_is_reported() {
    let project = on_cluster("true", "");
    for (fields, said) in [
        ("image: host", "only on the embedded runtime"),
        ("sandbox: restricted", "cannot bound"),
        ("resources: {pids: 9}", "cannot bound"),
        ("user: nobody", "only by number"),
        ("docker: true", "no engine"),
    ] {
        project.set_job("true", fields);
        project.contd(&["run", "--allow-privileged"]).exits(2).says(said);
    }
    project.set_job("mkdir kept", "cache: [kept]");
    project.contd(&["run"]).exits(0).says("keeps no `cache`");
    project.contd(&["doctor"]).exits(0).says("namespace default");
    project.configure("[kubernetes]\nnamespace = 'kube-system'");
    project.contd(&["doctor"]).exits(3).says("you may not create jobs, delete jobs, watch pods");
    project.contd(&["run"]).exits(3).says("you may not");
}

#[test]
#[ignore = "needs a cluster"]
fn a_wide_matrix_spreads_over_the_nodes_and_an_image_needs_only_sh() {
    let (project, legs) = (Project::on("kubernetes"), (1..=40).collect::<Vec<_>>());
    project.set_jobs(&format!(
        "leg: {{image: 'localhost/sh-only:test', matrix: {{N: {legs:?}}}, script: 'echo $N >part-$N', artifacts: 'part-*'}}
job: {{needs: leg, script: cat part-* | sort -n}}"
    ));
    let (mut run, mut nodes) = (project.spawn(&["run", "--quiet"]), BTreeSet::new());
    while nodes.len() < 2 && run.try_wait().unwrap().is_none() {
        nodes.extend(project.listed("pods", "{.spec.nodeName}"));
    }
    Outcome::from(run.wait_with_output().unwrap()).exits(0);
    assert_eq!(nodes.len(), 2);
    assert_eq!(project.log("job"), legs.iter().map(|leg| format!("{leg}\n")).collect::<String>());
}

#[test]
#[ignore = "needs a cluster"]
fn no_canary_is_in_an_object_an_event_a_log_or_etcd() {
    let [secret, variable, file] =
        ["secret", "variable", "file"].map(|name| canary(name).replace(['/', '+', '\''], ""));
    let project = on_cluster(
        &format!("echo $TOKEN; env >&2; cat file; echo ready {variable}; sleep 1000"),
        &format!("secrets: [TOKEN], env: {{A: {variable}}}"),
    );
    project.write("file", &file);
    Outcome::of(project.command(&["run", "-d"]).env("TOKEN", &secret)).exits(0);
    eventually("the job is ready", || project.log("job").contains("ready"));
    let pod = pod(&project);
    let objects = project.kubectl(&["get", "jobs,pods,events,secrets,configmaps", "-A", "-oyaml"])
        + &project.kubectl(&["logs", "--all-containers", &pod]);
    let found = |text: &str| {
        let on_disk = ["state/etcd", "state/node1/log", "state/node2/log", "logs"]
            .map(|dir| files_holding(&cluster::dir().join(dir), text).len());
        (objects.contains(text), on_disk[0] > 0, on_disk[1..].iter().any(|&files| files > 0))
    };
    assert_eq!(found(&pod), (true, true, true), "the search works");
    assert_eq!([&secret, &variable, &file].map(|text| found(text)), [(false, false, false); 3]);
}

#[test]
#[ignore = "needs a cluster"]
fn nothing_is_left_after_a_cancel_a_time_out_or_a_crash() {
    let project = on_cluster(
        "echo ready; sleep 1000",
        "services: {idle: {image: local/tools, command: [sleep, '1000']}}",
    );
    let is_empty = |after: &str| {
        eventually(&format!("nothing is left after {after}"), || project.objects().is_empty())
    };
    project.start();
    assert_eq!(project.objects().len(), 2);
    project.contd(&["cancel"]).exits(0);
    is_empty("a cancel");
    project.start();
    processes::signal(project.daemon_pid(), Signal::KILL);
    is_empty("a crash");
    project.set_job("sleep 1000", "timeout: 8s");
    assert!(project.fails().contains("timed out"));
    is_empty("a time-out");
}

#[test]
#[ignore = "needs a cluster"]
fn a_missing_image_a_pod_with_no_node_and_an_oom_kill_give_their_reasons() {
    let project = on_cluster("true", "");
    project.configure("[kubernetes]\nscheduling_timeout = '5s'");
    for (script, fields, said) in [
        ("true", "image: localhost/absent", "cannot pull localhost/absent"),
        ("true", "image: 'localhost/pause:test'", "has no sh"),
        ("true", "resources: {memory: 900GiB}", "Insufficient memory"),
        ("perl -e '$x = q(x) x 4e8'", "resources: {memory: 64MiB}", "killed for memory"),
    ] {
        project.set_job(script, &format!("retry: 1, {fields}"));
        let last = project.fails();
        assert!(last.contains(said) && earlier_failure(&project).contains(said), "{last}");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_wait_for_a_node_does_not_count_towards_a_timeout() {
    let project = on_cluster("true", "timeout: 2s, resources: {memory: 900GiB}");
    project.configure("[kubernetes]\nscheduling_timeout = '5s'");
    assert!(project.fails().contains("Insufficient memory"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_process_that_sudo_started_ends_with_its_job() {
    let project = on_cluster(
        "sudo -b sleep 600; sleep 0.5; echo made >file; seq 50000; exit 7",
        "image: 'localhost/sudo:test', user: 65534, timeout: 60s, artifacts: [file]",
    );
    let rule = image::layer(&[("etc/sudoers.d/all", b"ALL ALL=NOPASSWD: ALL\n")]);
    std::fs::write(project.dir.join("../rule.tar"), rule).unwrap();
    project.sh(&format!(
        "skopeo copy -q tarball:{}:../rule.tar docker-archive:/dev/stdout:localhost/sudo:test | {}",
        image::rootfs("debian").display(),
        cluster::loader()
    ));
    assert!(project.fails().contains("exited with 7"));
    assert!(project.log("job").contains("\n50000\n"));
    assert_eq!(project.status()["jobs"][0]["artifacts"][0]["path"], "file");
}

/// Starts a job with a retry, has `mishap` befall it, and lets the second attempt pass.
fn survives(mishap: impl FnOnce(&Project), said: &str) {
    let project =
        on_cluster("echo ready; until test -e /go; do sleep 0.1; done; sleep 1", "retry: 1");
    project.start();
    let first = pod(&project);
    mishap(&project);
    eventually("the job is tried again", || project.log("job") == "ready\nready\n");
    let second =
        project.listed("pods", "{.metadata.name}").into_iter().find(|pod| *pod != first).unwrap();
    project.kubectl(&["exec", &second, "-c", "job", "--", "touch", "/go"]);
    project.contd(&["wait"]).exits(0);
    assert!(earlier_failure(&project).contains(said), "{}", earlier_failure(&project));
}

#[test]
#[ignore = "needs a cluster"]
fn a_deleted_pod_ends_the_attempt() {
    survives(|project| drop(project.kubectl(&["delete", "pod", &pod(project)])), "was deleted");
}

/// It spoils the cluster, so it runs last and alone.
#[test]
#[ignore = "needs a cluster"]
fn last_a_lost_node_ends_the_attempt() {
    let unplug = |project: &Project| {
        let node = project.listed("pods", "{.spec.nodeName}").remove(0);
        project.sh(&format!("ip link set {node} down"));
    };
    survives(unplug, "was lost");
}
