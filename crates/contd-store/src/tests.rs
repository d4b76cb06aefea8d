use std::io::Read;
use std::time::SystemTime;

use contd_core::Digest;
use contd_core::api::Output;
use contd_core::pipeline::Pipeline;
use contd_core::record::*;
use contd_core::redact::{RedactedBytes, Redactor};
use contd_core::tree::{Content, Contents};

use super::*;

fn new_run() -> Run {
    let pipeline =
        Pipeline::parse("defaults: {image: host, script: x}\njobs: {a: {}, b: {}}").unwrap();
    let digest = Digest::of("");
    let summary = RunSummary {
        version: RECORD_VERSION,
        run: 0,
        state: RunState::Running,
        cancel_requested: false,
        started_at: Timestamp(SystemTime::now()),
        duration_ms: None,
        contd_version: "0".to_owned(),
        config_digest: digest,
        source: Source { digest, revision: None, branch: None, dirty: None, files: 0, bytes: 0 },
        warnings: Vec::new(),
        options: RunOptions::default(),
        expired: false,
    };
    Run {
        summary,
        jobs: pipeline
            .jobs
            .iter()
            .map(|job| JobRecord::queued(job, &Redactor::default()))
            .collect(),
    }
}

async fn start(store: &Store, workspace: &str) -> RunKey {
    let (key, run) = store.create_run(workspace.as_ref(), new_run()).await.unwrap();
    let running = JobRecord { state: JobState::Running, ..run.jobs[0].clone() };
    store.update_job(key, 0, running, Vec::new()).await.unwrap();
    key
}

fn log(store: &Store, key: RunKey, mut position: Position) -> String {
    let (names, mut text) = (store.job_names(key).unwrap(), Vec::new());
    loop {
        let (entries, has_more) = store
            .read_journal(
                key,
                Selection::Log { job: 0, service: 0, attempt: None },
                &names,
                &mut position,
            )
            .unwrap();
        for entry in entries {
            let Output::Log { bytes, .. } = entry else { panic!("{entry:?}") };
            text.extend(bytes);
        }
        if !has_more {
            return String::from_utf8(text).unwrap();
        }
    }
}

#[tokio::test]
async fn recovery_honours_a_cancel_and_numbers_count_by_workspace() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    let keys = [start(&store, "/a").await, start(&store, "/b").await, start(&store, "/a").await];
    assert_eq!(keys.map(|key| key.number), [1, 1, 2]);
    store.request_cancel(keys[2]).await.unwrap();

    let store = Store::open(dir.path()).unwrap();
    assert_eq!(store.recover().await.unwrap(), 3);
    assert_eq!(store.recover().await.unwrap(), 0);
    store.request_cancel(keys[0]).await.unwrap();
    let states = |key| {
        let Run { summary, jobs } = store.run(key).unwrap();
        (summary.state, summary.cancel_requested, jobs[0].state, jobs[1].state)
    };
    assert_eq!(
        states(keys[0]),
        (RunState::Interrupted, false, JobState::Interrupted, JobState::Skipped)
    );
    assert_eq!(
        states(keys[2]),
        (RunState::Cancelled, true, JobState::Cancelled, JobState::Cancelled)
    );
    assert_eq!(store.find_run("/a".as_ref(), None).unwrap(), Some(keys[2]));
    assert_eq!(store.find_run("/b".as_ref(), Some(2)).unwrap(), None);
}

#[tokio::test]
async fn a_log_over_the_limit_keeps_its_start_and_its_end() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    let key = start(&store, "/a").await;
    let mut bytes = RedactedBytes::default();
    let text: String = (0..100_000).map(|line| format!("{line}\n")).collect();
    Redactor::default().stream().finish(text.as_bytes(), &mut bytes);
    let mut writer = store.log_writer(JobKey { run: key, job: 0 }, 1, 0, 64 << 10);
    writer.append(vec![(Stream::Stdout, bytes)]).await.unwrap();
    writer.flush().await.unwrap();

    let kept = log(&store, key, Position::default());
    let (head, rest) = kept.split_once("\n[contd: ").unwrap();
    let (_, tail) = rest.split_once("]\n").unwrap();
    assert!(text.starts_with(head) && text.ends_with(tail));
    assert!([head, tail].iter().all(|half| (28 << 10..=36 << 10).contains(&half.len())));
    assert_eq!(
        log(
            &store,
            key,
            store.log_tail(key, Selection::Log { job: 0, service: 0, attempt: None }, 2).unwrap()
        ),
        "99998\n99999\n"
    );
}

#[tokio::test]
async fn a_failed_change_does_not_take_its_group_with_it() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    let before = store.create_run("/a".as_ref(), new_run());
    let failing =
        store.write(|db| Ok(db.execute_batch("UPDATE runs SET number = 9; SELECT nonsense")?));
    let after = store.create_run("/a".as_ref(), new_run());
    assert!(before.await.is_ok() && failing.await.is_err());
    assert_eq!(after.await.unwrap().0.number, 2);
}

#[test]
fn blobs_of_any_size_come_back_whole() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    for size in [0, 5, (128 << 10) - 1, 128 << 10, 1 << 20] {
        let content: Vec<u8> = (0..size).map(|at| (at % 251) as u8).collect();
        let mut writer = store.blob_writer();
        let (digest, size) = writer.add(&content[..]).unwrap();
        writer.finish().unwrap();
        let mut read = Vec::new();
        match Contents::open(&store, &digest, size).unwrap() {
            Content::Bytes(bytes) => read = bytes,
            Content::File(mut file) => drop(file.read_to_end(&mut read).unwrap()),
        }
        assert!(read == content && digest == Digest::of(&content));
    }
}

#[test]
fn a_newer_format_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    Connection::open(dir.path().join(DATABASE))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    assert!(matches!(Store::open(dir.path()), Err(Error::NewerFormat { found: 99, .. })));
}
