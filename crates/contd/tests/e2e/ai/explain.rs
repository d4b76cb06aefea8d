use serde_json::json;

use super::project;
use crate::harness::model::{reads, reports};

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
