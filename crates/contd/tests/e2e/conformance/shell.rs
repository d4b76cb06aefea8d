//! `contd shell` and `contd run --debug`.

use crate::harness::Project;

/// Types `keys` on a terminal, once the command has shown a prompt.
fn typing(project: &Project, command: &str, keys: &str) -> String {
    project.write("../keys", format!("{keys}\n"));
    project.sh(&format!(
        "{{ until grep -qs '[#$] $' ../screen; do sleep 0.05; done; cat ../keys; until [ -e ../ended ]; do sleep 0.05; done; }} |
         {{ timeout 60 script -qefc '\"$CONTD\" {command}' ../screen || echo status $?; touch ../ended; }}"
    ))
}

#[test]
fn a_shell_is_set_up_as_its_job_and_records_no_run() {
    let project = Project::new(
        "make: {script: 'echo built >made', artifacts: [made]}\njob: {needs: [make], script: 'true', env: {A: from-env}}",
    );
    project.passes();
    let shown =
        typing(&project, "shell job", "echo $A $(cat made) $(test -t 0 && echo tty); exit 5");
    assert!(shown.contains("from-env built tty") && shown.contains("status 5"), "{shown}");
    assert_eq!(project.status()["run"], 1);
}

#[test]
fn debug_opens_the_failed_sandbox_as_it_stands() {
    let project = Project::job("echo clue >/tmp/left; false", "");
    let shown = typing(&project, "run --debug", "tr a-z A-Z </tmp/left; exit");
    assert!(shown.contains("CLUE") && shown.contains("status 1"), "{shown}");
    assert!(!project.log("job").contains("CLUE"));
}
