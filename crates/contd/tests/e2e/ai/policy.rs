//! Where a job's data may go.

use super::{project, set_job};
use crate::harness::model::done;

#[test]
fn nothing_goes_to_a_hosted_model_without_the_policy_and_consent() {
    let (project, model) = project("");
    model.follows([done()]);
    set_job(&project, "x", "model: 'qwen3:480b-cloud'");
    assert!(project.fails().contains("local-only"));
    project.configure(&format!("{}remote = true", model.provider("openai")));
    set_job(&project, "x", "");
    project.contd(&["run", "--allow-remote-ai"]).exits(1).says("local-only");
    set_job(&project, "x", "data_policy: redacted-remote");
    assert!(project.fails().contains("--allow-remote-ai"));
    assert_eq!(model.requests().len(), 0);
    project.contd(&["run", "--allow-remote-ai"]).exits(0);
    project.fails();
}

#[test]
fn consent_is_asked_on_a_terminal_once_for_each_destination() {
    let ((project, model), (_, other)) = (project("data_policy: redacted-remote"), project(""));
    let answer = |word: &str| {
        project.sh(&format!("echo {word} | script -qec '\"$CONTD\" run' /dev/null || echo refused"))
    };
    for model in [model, other] {
        model.follows([done()]);
        project.configure(&format!("{}remote = true", model.provider("openai")));
        assert!(answer("n").contains("refused") && model.requests().is_empty());
        assert!(answer("y").contains("Allow that from now on?"));
        project.passes();
    }
}

#[test]
fn with_no_provider_only_the_ai_job_fails() {
    let (project, _) = project("");
    project.configure("");
    project.set_jobs("job: {type: ai, prompt: x}\nother: {script: 'true'}");
    assert!(project.fails().contains("config.toml"));
    assert_eq!(project.states(), ["failed", "failed", "passed"]);
}
