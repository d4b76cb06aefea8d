//! Every way that a run is stopped.

use rustix::process::Signal;

use crate::harness::{Project, eventually, has_mounts, processes, read_until};

const HANGS: &str = "job: {script: 'sleep 1000 & setsid sleep 1000 & echo ready; wait'}\nlater: {needs: job, script: 'true'}";
const STUBBORN: &str = "trap 'echo asked' TERM; echo ready; while :; do sleep 1000 || true; done";

#[test]
fn cancel_is_idempotent_and_local_to_its_workspace() {
    let project = Project::new(HANGS);
    project.sh("mkdir ../other; cp contd.yml ../other; $CONTD -C ../other run -d");
    project.start();
    project.contd(&["cancel"]).exits(0);
    project.contd(&["wait"]).exits(130);
    let ended = (project.status(), project.contd(&["events"]).stdout);
    project.contd(&["cancel"]).exits(0);
    assert_eq!((project.status(), project.contd(&["events"]).stdout), ended);
    assert_eq!(project.states(), ["cancelled"; 3]);
    assert_eq!(project.contd(&["-C", "../other", "status", "--json"]).json()["state"], "running");
}

#[test]
fn cancelling_an_ended_run_changes_nothing() {
    let project = Project::job("true", "");
    project.passes();
    let before = project.status();
    project.contd(&["cancel"]).exits(0).says("had already ended");
    assert_eq!(project.status(), before);
}

#[test]
fn every_process_gets_time_to_clean_up() {
    let project = Project::job(
        r#"sh -c 'trap "sleep 0.2; echo cleaned; exit" TERM; echo ready; sleep 1000 & wait'; true"#,
        "",
    );
    project.start();
    project.contd(&["cancel"]).exits(0);
    project.contd(&["wait"]).exits(130);
    assert_eq!(project.log("job"), "ready\ncleaned\n");
}

#[test]
fn a_time_out_kills_even_a_stubborn_job_and_keeps_its_artifacts() {
    let project =
        Project::job(&format!("touch partial; {STUBBORN}"), "timeout: 8s, artifacts: partial");
    assert!(project.fails().starts_with("timed out after 8s"));
    assert_eq!(
        (project.states(), project.log("job")),
        (vec!["failed".to_owned(), "timed_out".to_owned()], "ready\nasked\n".to_owned())
    );
    assert_eq!(project.status()["jobs"][0]["artifacts"][0]["path"], "partial");
}

#[test]
fn ctrl_c_cancels_and_a_second_kills() {
    let project = Project::job(STUBBORN, "");
    let mut run = project.spawn(&["run"]);
    read_until(&mut run, "ready");
    processes::signal(run.id(), Signal::INT);
    read_until(&mut run, "asked");
    let asked = std::time::Instant::now();
    processes::signal(run.id(), Signal::INT);
    assert_eq!(run.wait().unwrap().code(), Some(130));
    assert!(asked.elapsed().as_millis() < 4500, "it waited out the grace period");
    eventually("nothing is left", || project.has_no_jobs());
}

#[test]
fn a_killed_client_leaves_the_run_going_and_nothing_behind() {
    let project = Project::job("sleep 1000 & echo ready; sleep 0.5; echo done", "");
    let mut run = project.spawn(&["run"]);
    read_until(&mut run, "ready");
    run.kill().and_then(|()| run.wait()).unwrap();
    project.contd(&["wait"]).exits(0);
    assert_eq!(project.log("job"), "ready\ndone\n");
    eventually("nothing is left", || project.has_no_jobs());
}

#[test]
fn kill_9_of_the_daemon_leaves_no_process_or_mount_and_the_run_reads_interrupted() {
    let project = Project::new(HANGS);
    project.start();
    let daemon = project.daemon_pid();
    let before = processes::below(daemon);
    assert!(!project.has_no_jobs());

    processes::signal(daemon, Signal::KILL);
    eventually("its processes are gone", || {
        before.iter().all(|&(pid, _)| !processes::is_alive(pid))
    });
    assert!(!has_mounts(&project));
    assert_eq!(project.states(), ["interrupted", "interrupted", "skipped"]);
    assert_eq!(project.log("job"), "ready\n");
    project.contd(&["wait"]).exits(1);
    eventually("its job directories are gone", || {
        project.home.join("cache/jobs").read_dir().unwrap().count() == 0
    });
    eventually("nothing is left, or runs again", || project.has_no_jobs());
}

#[test]
fn a_run_submitted_as_the_daemon_dies_goes_to_the_next_once_and_nothing_is_left() {
    let project = Project::job("sleep 1000", "");
    for _ in 0..10 {
        project.contd(&["run", "-d"]).exits(0);
        processes::signal(project.daemon_pid(), Signal::KILL);
    }
    assert_eq!(
        (&project.status()["run"], &project.status()["state"]),
        (&10.into(), &"interrupted".into())
    );
    eventually("no sandbox is left", || !has_mounts(&project));
}

#[test]
fn an_acknowledged_cancel_outlives_the_daemon() {
    let project = Project::job(STUBBORN, "");
    let mut run = project.spawn(&["run"]);
    read_until(&mut run, "ready");
    let daemon = project.daemon_pid();
    project.contd(&["cancel"]).exits(0);
    processes::signal(daemon, Signal::KILL);
    assert_eq!(run.wait().unwrap().code(), Some(130));
    assert_eq!(project.states(), ["cancelled"; 2]);
}

#[test]
fn stopping_the_daemon_interrupts_its_runs() {
    let project = Project::new(HANGS);
    let mut run = project.spawn(&["run"]);
    read_until(&mut run, "ready");
    project.contd(&["daemon", "stop"]).exits(0);
    assert_eq!(run.wait().unwrap().code(), Some(1));
    project.contd(&["daemon", "status"]).exits(3);
    assert_eq!(project.states(), ["interrupted", "interrupted", "skipped"]);
}
