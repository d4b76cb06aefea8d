//! One program for all targets, as each would link all of contd. `CONTD_FUZZ` names the target.
#![no_main]

use std::sync::LazyLock;

use contd_core::check;
use contd_core::pipeline::Pipeline;
use contd_core::redact::{RedactedBytes, Redactor};

const SECRET: &str = "c4n/4ry+s3cr3t'9";

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("CONTD_FUZZ").as_deref() {
        Ok("pipeline") => pipeline,
        Ok("redactor") => redactor,
        Ok("evidence") => evidence,
        Ok("layer") => contd_runtime::fuzz::layer,
        Ok("packets") => contd_runtime::fuzz::packets,
        Ok("tools") => contd_ai::fuzz,
        other => panic!("CONTD_FUZZ is {other:?}"),
    });
static REDACTOR: LazyLock<Redactor> = LazyLock::new(|| Redactor::new([SECRET], []));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

fn pipeline(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    drop(contd_core::dotenv::parse(text));
    match Pipeline::parse(text) {
        Ok(pipeline) => {
            let last: Vec<_> =
                pipeline.jobs.last().map(|job| job.name.clone()).into_iter().collect();
            assert!(pipeline.select(&last).is_ok());
        }
        Err(mistakes) => assert!(!mistakes.render("contd.yml", false).is_empty()),
    }
}

/// The secret is set into the text, which is then cut into chunks. It must never come out.
fn redactor(bytes: &[u8]) {
    let [place, size, text @ ..] = bytes else { return };
    let (before, after) = text.split_at(usize::from(*place).min(text.len()));
    let (text, mut masked) =
        ([before, SECRET.as_bytes(), after].concat(), RedactedBytes::default());
    let mut stream = REDACTOR.stream();
    text.chunks(usize::from(*size) + 1).for_each(|chunk| stream.push(chunk, &mut masked));
    stream.finish(&[], &mut masked);
    assert!(!String::from_utf8_lossy(&masked).contains(SECRET));
    let text = String::from_utf8_lossy(&text);
    assert!(!REDACTOR.text(&text).contains(SECRET) && !REDACTOR.lines(&text).contains(SECRET));
}

/// What a checked program and its compiler print.
fn evidence(bytes: &[u8]) {
    check::diagnostics(&String::from_utf8_lossy(bytes), &["a.c", "é b.rs"], &REDACTOR);
    let (expected, printed) = bytes.split_at(bytes.len() / 2);
    check::compare(expected, printed, &REDACTOR);
    assert!(check::compare(bytes, bytes, &REDACTOR).is_none());
}
