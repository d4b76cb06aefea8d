//! The Kubernetes runtime, on the cluster that `KUBECONFIG` names.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Row, at_once};
use crate::tool::Bench;
use crate::{PAUSE, ROUNDS, run};

const IMAGE: &str = "busybox:1.37-musl";
const IN_FLIGHT: [u64; 2] = [10, 100];

pub(super) fn measure(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    fs::create_dir(dir)?;
    let contd = |args: &[&str]| {
        run(bench.contd().args(args).env("CONTD_RUNTIME", "kubernetes").current_dir(dir))
    };
    let kubectl = |args: &[&str]| run(Command::new("kubectl").args(args));
    fs::write(
        dir.join("contd.yml"),
        json!({"jobs": {"job": {"image": IMAGE, "script": "echo up"}}}).to_string(),
    )?;
    contd(&["run"])?;
    let mut watch = Command::new("kubectl")
        .args(["get", "pods", "--watch", "--no-headers"])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(watch.stdout.take().context("it has no output")?)
        .lines()
        .map_while(Result::ok);
    // A node looks at its containers once a second, so the pauses vary and the figure is a mean.
    let (mut bare, mut own, rounds) = (Duration::ZERO, Duration::ZERO, 4 * ROUNDS as u32);
    let mut whole = Duration::ZERO;
    for round in 0..rounds {
        let (name, pause) = (format!("bare-{round}"), PAUSE + PAUSE * round / rounds);
        std::thread::sleep(pause);
        kubectl(&["run", &name, "--image", IMAGE, "--restart=Never", "--", "sleep", "600"])?;
        bare += at_once(|| {
            lines
                .find(|line| line.starts_with(&format!("{name} ")) && line.contains("Running"))
                .map(drop)
                .context("the watch has ended")
        })?;
        kubectl(&["delete", "pod", &name, "--grace-period=0", "--force"])?;
        std::thread::sleep(pause);
        let mut command = bench.contd();
        command.args(["run", "--runtime", "kubernetes"]).current_dir(dir);
        let started = Instant::now();
        let mut running = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut output = BufReader::new(running.stdout.take().context("it has no output")?).lines();
        output.next().context("the job printed nothing")??;
        own += started.elapsed();
        ensure!(running.wait()?.success(), "the run failed");
        whole += started.elapsed();
    }
    watch.kill().and_then(|()| watch.wait())?;

    let mut memory = Vec::new();
    for jobs in IN_FLIGHT {
        let job = json!({"image": IMAGE, "matrix": {"N": (0..jobs).collect::<Vec<_>>()}, "script": "echo up; sleep 900"});
        fs::write(dir.join("contd.yml"), json!({"jobs": {"job": job}}).to_string())?;
        contd(&["run", "--detach", "-j", &jobs.to_string()])?;
        for job in 0..jobs {
            while bench
                .contd()
                .args(["logs", &format!("job[{job}]")])
                .current_dir(dir)
                .output()?
                .stdout
                .is_empty()
            {
                std::thread::sleep(PAUSE / 2);
            }
        }
        memory.push(bench.daemon()?.memory("VmRSS")?);
        contd(&["cancel"])?;
        let _ = contd(&["wait"]);
    }
    let each = memory[1].saturating_sub(memory[0]) / (IN_FLIGHT[1] - IN_FLIGHT[0]);
    Ok(vec![
        Row::extra(
            &format!(
                "To a job's first line on Kubernetes, against a bare Pod's start; the whole run takes {}",
                crate::show(whole / rounds)
            ),
            own / rounds,
            bare / rounds,
            500,
        ),
        Row::memory("The daemon with 10 jobs in flight there", memory[0], 150),
        Row::memory("With 100", memory[1], 150),
        Row::memory("With 1,000, at that rate", memory[0] + each * 990, 500),
    ])
}
