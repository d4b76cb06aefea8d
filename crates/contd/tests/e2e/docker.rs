//! What is particular to a container engine.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use contd_core::Digest;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::engine::{self, TOOLS_IMAGE};
use crate::harness::image::{LOGIN, Registry, layer};
use crate::harness::{Outcome, Project, canary, eventually, processes, real_part};

fn on_docker(script: &str, fields: &str) -> Project {
    let project = Project::on("docker");
    project.set_job(script, fields);
    project
}

/// A container and a volume that look as much like the project's own as they can.
struct Bystander<'a>(&'a Project, String);

impl<'a> Bystander<'a> {
    fn start(project: &'a Project) -> Self {
        let name = format!("contd-{}", &Digest::of(project.image()).hex()[..16]);
        let label = format!("contd.home={}", contd_fs::Home::under(&project.home).id());
        project.docker(&["volume", "create", "--label", &label, &name]);
        project.docker(&[
            "run",
            "-d",
            "--network=none",
            "--name",
            &name,
            "--label",
            &label,
            TOOLS_IMAGE,
            "sleep",
            "1000",
        ]);
        Self(project, name)
    }

    fn is_all_that_is_left(&self) -> bool {
        self.0.containers().len() == 1
            && self.0.docker(&["inspect", "--type=container", "-f", "{{.State.Running}}", &self.1])
                == ["true"]
    }
}

impl Drop for Bystander<'_> {
    fn drop(&mut self) {
        self.0.docker(&["rm", "-f", &self.1]);
        self.0.docker(&["volume", "rm", &self.1]);
    }
}

#[test]
#[ignore = "needs an engine"]
fn an_unrelated_container_survives_cancel_a_crash_and_clean_up() {
    let project = Project::on("docker");
    project.set_jobs("job: {script: 'echo ready; sleep 1000', artifacts: a}\nlater: {needs: job, script: 'true'}");
    let bystander = Bystander::start(&project);
    project.start();
    eventually("the next job's container is made ahead", || project.containers().len() == 3);
    project.contd(&["cancel"]).exits(0);
    eventually("the run's containers are gone", || bystander.is_all_that_is_left());

    project.start();
    eventually("the next job's container runs", || {
        project.docker(&["ps", "-q", "-f", &project.label()]).len() == 3
    });
    processes::signal(project.daemon_pid(), Signal::KILL);
    eventually("they end with no daemon to remove them", || bystander.is_all_that_is_left());
    assert_eq!(project.volumes().len(), 3, "the agent's, that for /artifacts, and the bystander's");
    assert_eq!(project.states(), ["interrupted", "interrupted", "skipped"]);
    eventually("the next daemon has removed the volumes", || {
        project.volumes() == [bystander.1.clone()]
    });
    project.contd(&["daemon", "stop"]).exits(0);
    assert!(bystander.is_all_that_is_left());
}

#[test]
#[ignore = "needs an engine"]
fn the_next_run_takes_a_fresh_spare_and_does_without_one_that_is_gone() {
    let project = on_docker(
        "test ! -e /used; touch /used; grep -Eo 'containers/[0-9a-f]{12}' /proc/self/mountinfo | head -1",
        "",
    );
    let spare_after = |used: &str| {
        let mut running = Vec::new();
        eventually("only a spare is there", || {
            running = project.docker(&["ps", "-q", "-f", &project.label()]);
            running.len() == 1 && !used.contains(&running[0]) && project.containers() == running
        });
        running.remove(0)
    };
    let spare = spare_after(&project.passes());
    assert_eq!(project.passes(), format!("containers/{spare}\n"));
    project.docker(&["rm", "-f", &spare_after(&spare)]);
    spare_after(&project.passes());
    project.set_job("test $(id -u) = 1234", "user: '1234'");
    project.passes();
    project.contd(&["gc"]).exits(0);
    assert_eq!(project.containers(), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn a_canary_is_nowhere_in_the_engine() {
    let project = on_docker("echo $TOKEN; env >&2; echo ready; sleep 1000", "secrets: [TOKEN]");
    let secret = canary("engine").replace(['/', '+', '\''], "");
    Outcome::of(project.command(&["run", "-d"]).env("TOKEN", &secret).env("HTTPS_PROXY", &secret))
        .exits(0);
    eventually("the job is ready", || project.log("job").contains("ready"));
    eventually("only the job's container is there", || project.containers().len() == 1);
    let container = project.containers().remove(0);
    let config = project.docker(&["inspect", &container]).concat();
    assert!(
        !config.contains(&secret)
            && !config.to_lowercase().contains("proxy=")
            && config.contains(r#""Type":"none""#),
        "{config}"
    );

    // Only root reads the engine's files, so a container does. The id shows that the search works.
    let mount = format!("{}:/engine:ro", real_part("CONTD_TEST_ENGINE_DIR").display());
    let files_with = |text: &str| {
        let (start, end) = text.split_at(6);
        let search = format!(
            "grep -rlsF -D skip --exclude-dir=usr --exclude-dir=merged --exclude=contd {start}''{end} /engine || true"
        );
        project.docker(&[
            "run",
            "--rm",
            "--network=none",
            "-v",
            &mount,
            TOOLS_IMAGE,
            "sh",
            "-c",
            &search,
        ])
    };
    assert!(!files_with(&container).is_empty());
    assert_eq!(files_with(&secret), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn a_container_or_volume_that_the_user_removes_costs_one_job_at_most() {
    let project = on_docker("echo ready; sleep 1000", "");
    project.start();
    eventually("only the job's container is there", || project.containers().len() == 1);
    project.docker(&["kill", &project.containers()[0]]);
    project.contd(&["wait"]).exits(1).says("the container was removed");
    eventually("it is gone", || project.containers().is_empty());
    project.docker(&["volume", "rm", &project.volumes()[0]]);
    project.set_job("echo again", "");
    assert_eq!(project.passes(), "again\n");
}

#[test]
#[ignore = "needs an engine"]
fn both_runtimes_use_the_engines_images_and_notice_a_rebuild() {
    let mut project = on_docker("cat /version", "image: test");
    let versions = ["one", "two", "three", "four"];
    for (version, runtime) in versions.into_iter().zip(["docker", "embedded", "embedded", "docker"])
    {
        project.load_image(&[layer(&[("version", version.as_bytes())])], json!({}));
        project.contd(&["run", "--runtime", runtime]).exits(0).says(version);
        assert_eq!(project.status()["jobs"][0]["runtime"], runtime);
    }
    project.engine = None;
    project.contd(&["run", "--runtime", "auto"]).exits(0).says("three");
    project.contd(&["run"]).exits(3).says("cannot reach the container engine");
}

#[test]
#[ignore = "needs an engine"]
fn a_container_made_ahead_is_not_used_once_its_image_is_rebuilt() {
    let project = Project::on("docker");
    project.set_jobs("job: {script: 'echo ready; until test -e /go; do sleep 0.05; done'}\nlater: {needs: job, image: test, script: cat /version}");
    let build =
        |version: &str| project.load_image(&[layer(&[("version", version.as_bytes())])], json!({}));
    build("old");
    project.start();
    let running = |image: &str| {
        project.docker(&["ps", "-q", "-f", &project.label(), "-f", &format!("ancestor={image}")])
    };
    eventually("the next job's container runs", || running(&project.image()).len() == 1);
    build("new");
    project.docker(&["exec", &running(TOOLS_IMAGE)[0], "touch", "/go"]);
    project.contd(&["wait"]).exits(0);
    assert_eq!(project.log("later"), "new");
}

#[test]
#[ignore = "needs an engine and a registry"]
fn the_engine_pulls_with_the_users_login_and_again_only_when_asked() {
    let project = Project::on("docker");
    let registry = Registry::start(&project, false);
    let push = |version: &str| {
        registry.push(&project, &[layer(&[("version", version.as_bytes())])], json!({}))
    };
    let reference = push("one");
    project.set_job("cat /version", &format!("image: '{reference}'"));
    assert!(project.fails().starts_with("cannot pull"));
    registry.log_in(&project, ".docker/config.json", LOGIN);
    assert_eq!(project.passes(), "one");
    push("two");
    assert_eq!(project.passes(), "one");
    project.contd(&["run", "--pull"]).exits(0).says("job | two");
}

#[test]
#[ignore = "needs an engine"]
fn auto_falls_back_on_the_engine_only_for_what_embedded_cannot_do() {
    let mut project = on_docker("true", "");
    project.runtime = "auto".to_owned();
    project.passes();
    assert_eq!(project.status()["jobs"][0]["runtime"], "embedded");
    project.contd(&["image", "remove", TOOLS_IMAGE]).exits(0);
    project.contd(&["daemon", "stop"]).exits(0);
    // A daemon that may make no user namespace, as under Ubuntu's AppArmor rule.
    project.sh("unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; $CONTD run; $CONTD status --json | grep runtime.*docker
        $CONTD doctor | grep max_user_namespaces; $CONTD run --runtime embedded; test $? = 3 && $CONTD daemon stop'");
}

#[test]
#[ignore = "needs an engine"]
fn the_current_context_is_used_and_the_version_negotiated() {
    let mut project = on_docker("true", "");
    // Stands before the engine, and refuses every version but its own as a newer engine refuses old ones.
    let version = project.docker(&["version", "-f", "{{.Server.APIVersion}}"]).remove(0);
    let front = project.temp.path().join("front.sock");
    let listener = UnixListener::bind(&front).unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut request, mut line) =
                (BufReader::new(client.try_clone().unwrap()), String::new());
            request.read_line(&mut line).unwrap();
            if !line.contains(&format!(" /v{version}/")) && !line.starts_with("GET /version") {
                let _ = client.write_all(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n");
                continue;
            }
            let mut to = UnixStream::connect(engine::socket()).unwrap();
            let mut from = to.try_clone().unwrap();
            to.write_all(line.as_bytes()).unwrap();
            std::thread::spawn(move || {
                (std::io::copy(&mut request, &mut to), to.shutdown(std::net::Shutdown::Write))
            });
            std::thread::spawn(move || {
                (std::io::copy(&mut from, &mut client), client.shutdown(std::net::Shutdown::Write))
            });
        }
    });
    project.engine = None;
    project.sh(&format!("unset DOCKER_HOST; docker context create front --docker host=unix://{}; docker context use front", front.display()));
    let config = project.read("../.docker/config.json");
    let contd = |args: &[&str]| Outcome::of(project.command(args).env_remove("DOCKER_HOST"));
    contd(&["doctor"]).exits(0).says("front.sock");
    contd(&["run"]).exits(0);
    assert_eq!(project.read("../.docker/config.json"), config);
    project.contd(&["run"]).exits(3).says("no-engine.sock");
    Outcome::of(project.command(&["doctor"]).env("DOCKER_CONTEXT", "front"))
        .says("front.sock")
        .says("unset one of them");
}

#[test]
fn only_a_local_socket_is_accepted_and_the_host_image_is_refused() {
    let project = Project::job("true", "image: debian");
    let run = |name, value| {
        Outcome::of(project.command(&["run", "--runtime", "docker"]).env(name, value))
    };
    run("DOCKER_HOST", "tcp://127.0.0.1:1").exits(3).says("not a local socket");
    run("DOCKER_CONTEXT", "absent").exits(3).says("no context `absent`");
    project.set_job("true", "image: host");
    project.contd(&["run", "--runtime", "docker"]).exits(2).says("only on the embedded runtime");
}
