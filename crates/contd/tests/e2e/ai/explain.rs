use serde_json::json;

use super::project;
use crate::harness::Outcome;
use crate::harness::model::{calls, done, reads, reports};

#[test]
fn files_are_left_out_if_the_runs_secrets_are_no_longer_known() {
    let ((project, model), secret) = (project(""), format!("secret{}", std::process::id()));
    project.set_job(
        "echo $TOK >made; echo see http://docs.test/e1; false",
        "secrets: [TOK], artifacts: [{path: made, allow_secrets: true}]",
    );
    project.write("notes", &secret);
    Outcome::of(project.command(&["run"]).env("TOK", &secret)).exits(1);
    for (name, result) in [("TOK", "[REDACTED]"), ("OTHER", "error: ")] {
        let fetch = calls("fetch_url", json!({"url": "http://docs.test/e1"}));
        model.follows([
            reads("/sources/current/notes"),
            reads("/artifacts/default/job/made"),
            fetch,
            done(),
        ]);
        Outcome::of(project.command(&["explain"]).env(name, &secret)).exits(0);
        assert!(
            model.results()[..2].iter().all(|read| read.starts_with(result))
                && !model.was_sent(&secret)
        );
    }
}

#[test]
fn a_job_on_another_repository_is_explained_with_that() {
    let (project, model) = project("");
    project.sh("mkdir ../lib; cd ../lib; echo theirs >file; commit");
    project.set_job("false", "repo: ../lib, ref: main");
    project.fails();
    model.follows([reads("/sources/repo/file"), done()]);
    project.contd(&["explain"]).exits(0);
    assert_eq!(model.results(), ["theirs\n"]);
}

#[test]
fn a_failure_is_explained_with_no_change_to_the_pipeline_or_its_history() {
    let (project, model) = project("");
    project.set_job("true", "");
    project.passes();
    project.contd(&["explain"]).exits(2).says("no job of run 1 failed");
    project.set_job("echo 'cannot open data.csv' >&2; (exit 3)", "");
    project.fails();
    let log = "/logs/default/job/stderr.log";
    model.follows([reads(log), reports(json!([{"path": log, "line": 1, "quote": "cannot open"}]))]);
    project
        .contd(&["explain"])
        .exits(0)
        .says("the finding")
        .says("stderr.log:1")
        .says("the next check");
    let prompt = model.requests()[0].body["messages"][1].to_string();
    assert!(
        prompt.contains("exited with 3") && prompt.contains("cannot open data.csv"),
        "{prompt}"
    );
    assert_eq!(model.results(), ["cannot open data.csv\n"]);
    assert_eq!((&project.status()["run"], project.states()[0].as_str()), (&json!(2), "failed"));
}
