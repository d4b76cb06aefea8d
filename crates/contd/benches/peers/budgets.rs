//! Targets that are a time, and not a ratio to a peer.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::model::{self, Model};
use crate::tool::Bench;
use crate::workload::{EDITED_FILE, IMAGE, ONE, TREE};
use crate::{PAUSE, ROUNDS, median, run};

pub(crate) struct Budget {
    pub name: &'static str,
    pub title: &'static str,
    /// Returns contd's time, and the most it may be.
    pub measure: fn(&Bench, &Path) -> Result<(Duration, Duration)>,
}

pub(crate) const BUDGETS: [Budget; 4] = [
    Budget { name: "reuse", title: "Fifty jobs, all reused", measure: reuse },
    Budget {
        name: "watch",
        title: "From an edit to the job's first line, with `--watch`",
        measure: watch,
    },
    Budget {
        name: "ai",
        title: "An AI job on 20,000 files, with one search; the model answers at once",
        measure: ai,
    },
    Budget {
        name: "build",
        title: "A cold `cargo build`; the target is the bare command's time and 3%",
        measure: build,
    },
];

fn time(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    std::thread::sleep(PAUSE);
    let started = Instant::now();
    work().map(|()| started.elapsed())
}

/// The median of the rounds after the first.
fn typical(round: impl FnMut(usize) -> Result<Duration>) -> Result<Duration> {
    Ok(median((0..=2 * ROUNDS).map(round).collect::<Result<Vec<_>>>()?.split_off(1)))
}

fn reuse(bench: &Bench, dir: &Path) -> Result<(Duration, Duration)> {
    ONE.create(dir)?;
    // Five chains of ten.
    let job = |job: usize| {
        let needs: Vec<_> =
            job.checked_sub(5).map(|earlier| format!("job{earlier}")).into_iter().collect();
        (
            format!("job{job}"),
            json!({"image": IMAGE, "inputs": ["src/**"], "needs": needs, "script": "ls -R src | tee out", "artifacts": ["out"]}),
        )
    };
    fs::write(
        dir.join("contd.yml"),
        json!({"jobs": (0..50).map(job).collect::<serde_json::Value>()}).to_string(),
    )?;
    let taken = typical(|_| time(|| run(bench.contd().arg("run").current_dir(dir))))?;
    let record = bench.contd().args(["status", "--json"]).current_dir(dir).output()?.stdout;
    let record: serde_json::Value = serde_json::from_slice(&record)?;
    ensure!((0..50).all(|job| record["jobs"][job]["reused"] == true), "not all were reused");
    Ok((taken, Duration::from_millis(30)))
}

fn watch(bench: &Bench, dir: &Path) -> Result<(Duration, Duration)> {
    ONE.create(dir)?;
    let mut watching = bench
        .contd()
        .args(["run", "--watch"])
        .current_dir(dir)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut lines = BufReader::new(watching.stdout.take().context("it has no output")?).lines();
    let taken = typical(|round| {
        time(|| {
            let edit = format!("edit-{round}-end");
            fs::write(dir.join(EDITED_FILE), format!("{edit}\n"))?;
            lines
                .by_ref()
                .map_while(Result::ok)
                .find(|line| line.ends_with(&edit))
                .map(drop)
                .context("it has ended")
        })
    });
    watching.kill().and_then(|()| watching.wait())?;
    Ok((taken?, Duration::from_millis(100)))
}

fn ai(bench: &Bench, dir: &Path) -> Result<(Duration, Duration)> {
    TREE.create(dir)?;
    let model = Model::start();
    fs::write(bench.home().join("config.toml"), model.provider("openai"))?;
    fs::write(
        dir.join("contd.yml"),
        "jobs: {review: {type: ai, prompt: Look., sources: [{name: current, current: true}]}}",
    )?;
    let taken = typical(|round| {
        let edit = format!("edit-{round}-end");
        fs::write(dir.join(EDITED_FILE), &edit)?;
        model.follows([model::calls("search_text", json!({"query": edit})), model::done()]);
        let taken = time(|| run(bench.contd().arg("run").current_dir(dir)))?;
        ensure!(model.results()[0].contains(EDITED_FILE), "the search missed the edit");
        Ok(taken)
    })?;
    Ok((taken, Duration::from_millis(200)))
}

fn build(bench: &Bench, dir: &Path) -> Result<(Duration, Duration)> {
    const BUILD: &str = "cargo build --offline";
    let sh = |script: &str| {
        run(Command::new("sh").args(["-ec", script]).current_dir(dir).env_remove("CARGO_MAKEFLAGS"))
    };
    fs::create_dir(dir)?;
    // These are in cargo's cache, as contd depends on them.
    sh("cargo init -q --name app; printf 'ignore = \"*\"\\nserde_json = \"*\"\\ntoml = \"*\"\\n' >>Cargo.toml
        cargo vendor --offline --respect-source-config >vendor.toml; mkdir .cargo; mv vendor.toml .cargo/config.toml")?;
    fs::write(dir.join("contd.yml"), format!("jobs: {{build: {{image: host, script: {BUILD}}}}}"))?;
    let (mut bare, mut in_job) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        sh("rm -rf target")?;
        bare.push(time(|| sh(BUILD))?);
        in_job.push(time(|| run(bench.contd().arg("run").current_dir(dir)))?);
    }
    Ok((median(in_job), median(bare).mul_f64(1.03)))
}
