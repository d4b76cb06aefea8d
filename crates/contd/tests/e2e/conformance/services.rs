//! Servers beside a job.

use serde_json::json;

use crate::harness::image::rootfs;
use crate::harness::{Project, eventually};

#[test]
#[ignore = "needs an image"]
fn two_jobs_at_once_each_have_their_own_redis_on_the_same_port() {
    let project = Project::new(
        "job:
  image: test
  matrix: [{ready: 6379, network: none}, {ready: redis-cli ping, network: outbound}]
  network: ${{ matrix.network }}
  services:
    db: {image: test, command: [--protected-mode, 'no'], ready: '${{ matrix.ready }}'}
  script: [redis-cli -h db incr n, sleep 1, redis-cli -h localhost incr n]",
    );
    // Debian's server is this program under another name.
    let server = [
        "/bin/sh",
        "-c",
        "ln -s /usr/bin/redis-check-rdb /tmp/redis-server; sleep 0.3; exec /tmp/redis-server \"$@\"",
        "sh",
    ];
    project.load_image(&[std::fs::read(rootfs("redis")).unwrap()], json!({"Entrypoint": server}));
    let run = project.contd(&["run", "--json", "-j", "2"]).exits(0).json();
    let [first, second] = [0, 1].map(|leg| &run["jobs"][leg]);
    let events = project.contd(&["events"]).stdout;
    assert!(events.rfind("job_started") < events.find("job_finished"));
    for name in [first, second].map(|leg| leg["name"].as_str().unwrap()) {
        assert_eq!(project.log(name), "1\n2\n");
        project
            .contd(&["logs", name, "--service", "db"])
            .exits(0)
            .says("Ready to accept connections");
    }
    eventually("the services are gone", || project.has_no_jobs());
}

#[test]
#[ignore = "needs an image"]
fn a_service_that_dies_or_is_never_ready_fails_the_job() {
    let project = Project::job(
        "true",
        "services: {db: {image: test, command: [sh, -c, 'echo $WHY; exit 4'], env: {WHY: no disk}, ready: 80}}",
    );
    project.load_image(&[], json!({}));
    let failure = project.fails();
    let log = project.contd(&["logs", "job", "--service", "db"]).exits(0).stdout;
    // On a cluster it may end before the job's Pod is up, and its log is then in the message.
    assert!(failure.contains("`db` exited with 4") && (failure + &log).contains("no disk"));
    project.set_job(
        "true",
        &format!(
            "timeout: {}s, services: {{db: {{image: test, command: [sleep, '600'], ready: 80}}}}",
            project.time_to_start() + 3
        ),
    );
    let failure = project.fails();
    assert!(failure.contains("`db`"), "{failure}");
    eventually("the service is gone", || project.has_no_jobs());
}
