//! `contd inspect` tells what a run then finds.

use serde_json::json;

use crate::harness::{Outcome, Project};

#[test]
fn an_inspection_runs_nothing_and_matches_the_run() {
    let project = Project::new(
        "job: {needs: make, secrets: [TOKEN], env: {A: b}, script: 'find . -type f ! -name made | cut -c3- | sort'}\nmake: {stage: s, script: touch made, artifacts: made}",
    );
    project.sh("mkdir src; touch src/a ignored; echo ignored >.gitignore");
    project
        .contd(&["inspect", "job"])
        .exits(0)
        .says("TOKEN  not set")
        .says("A=b")
        .says("src/a")
        .says("nothing can leave");
    project.contd(&["inspect", "s"]).exits(2).says("is a stage");
    project.contd(&["inspect", "jbo"]).exits(2).says("did you mean `job`");
    let with_secret =
        |args| Outcome::of(project.command(args).env("TOKEN", "hunter2-hunter2")).exits(0);
    let mut seen = with_secret(&["inspect", "job", "--json"]).json();
    assert!(!seen.to_string().contains("hunter2"));
    project.contd(&["status"]).exits(2).says("no runs yet");

    let ran = with_secret(&["run", "--json"]).json()["jobs"][0].take();
    seen["env"]["CONTD_RUN"] = "1".into();
    for field in ["env", "policy", "image", "runtime"] {
        assert_eq!(seen[field], ran[field]);
    }
    let files = seen["files"]
        .as_array()
        .unwrap()
        .iter()
        .map(|file| format!("{}\n", file["path"].as_str().unwrap()));
    assert_eq!(files.collect::<String>(), project.log("job"));
    assert_eq!(
        (&seen["artifacts_of"], &seen["secrets"]),
        (&json!(["make"]), &json!({"TOKEN": true}))
    );
}

#[test]
fn an_inspection_pulls_nothing_and_needs_no_permission() {
    let project = Project::job("true", "image: '127.0.0.1:1/absent', sandbox: privileged");
    project
        .contd(&["inspect", "job"])
        .exits(0)
        .says(if project.is_on_a_cluster() { "127.0.0.1:1/absent" } else { "has not been pulled" })
        .says("all capabilities")
        .says("--allow-privileged");
}
