//! What a release has stored must open, whole, in every later one.
//!
//! Each archive in `tests/stored` was made by `scripts/make-stored-fixture.sh`, and is never changed.

use serde_json::Value;

use crate::api::request;
use crate::harness::Project;

/// Whether `now` has all that `then` had. A later version may add fields.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| holds(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

fn values(text: &str) -> Option<Value> {
    serde_json::Deserializer::from_str(text).into_iter::<Value>().collect::<Result<_, _>>().ok()
}

#[test]
fn format_1_opens_plain_and_in_an_account() {
    for mode in ["plain", "account"] {
        let project = Project::new("");
        project.write("../stored.tar.gz", include_bytes!("../stored/format-1.tar.gz"));
        project.sh(&format!(
            r#"tar -xzf ../stored.tar.gz --no-same-owner; mkdir "$CONTD_HOME"; mv {mode} "$CONTD_HOME/state"
            if test {mode} = plain; then $CONTD runs; else printf 'a password\nthe long vault phrase\n' | $CONTD account unlock; fi"#
        ));
        let token = std::fs::read_to_string(project.home.join("state/session")).unwrap_or_default();
        let asked = project.read("asked");
        assert!(asked.lines().count() > 8);
        for (path, number) in asked.lines().zip(1..) {
            let (status, now) = request(
                &project,
                &format!("GET /v1/{path}"),
                &format!("authorization: Bearer {token}\r\n"),
                "",
            );
            let then = project.read(&format!("answers/{number}"));
            let is_whole = now == then
                || values(&now).zip(values(&then)).is_some_and(|(now, then)| holds(&now, &then));
            assert!(status == 200 && is_whole, "{mode}, {path}: {now:.2000}");
        }
    }
}
