//! The workloads, each written out as a Git checkout with a pipeline for every tool.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use contd_core::Digest;

pub(crate) const IMAGE: &str = "test/debian";
pub(crate) const EDITED_FILE: &str = "edited.txt";
pub(crate) const WORKFLOW_FILE: &str = ".github/workflows/wrkflw.yml";
pub(crate) const ACT_WORKFLOW_FILE: &str = ".github/workflows/act.yml";
/// At the root of the image, so that no tool has to copy it.
pub(crate) const LOG_FILE: &str = "build.log";
const LOG_LINES: usize = 500_000;
const SECRETS: usize = 20;

pub(crate) struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    /// How many times faster than the fastest peer contd must be.
    pub target: f64,
    pub runtime: &'static str,
    pub jobs: usize,
    pub log_lines: usize,
    is_chain: bool,
    /// Of 10 kB each.
    files: usize,
}

pub(crate) const ONE: Workload = Workload {
    name: "one",
    title: "One trivial job",
    target: 20.0,
    runtime: "auto",
    jobs: 1,
    log_lines: 0,
    is_chain: false,
    files: 10,
};

pub(crate) const TREE: Workload = Workload {
    name: "tree",
    title: "One job, 20,000 files, 200 MB",
    target: 25.0,
    files: 20_000,
    ..ONE
};

const ON_DOCKER: Workload = Workload {
    name: "docker-one",
    title: "One trivial job, on Docker",
    target: 2.0,
    runtime: "docker",
    ..ONE
};

pub(crate) const WORKLOADS: [Workload; 7] = [
    ONE,
    Workload { name: "chain", title: "Ten jobs in a chain", jobs: 10, is_chain: true, ..ONE },
    Workload { name: "wide", title: "Twenty independent jobs", jobs: 20, ..ONE },
    TREE,
    Workload {
        name: "logs",
        title: "500,000 log lines, 40 MB",
        target: 10.0,
        log_lines: LOG_LINES,
        ..ONE
    },
    ON_DOCKER,
    Workload {
        name: "docker-chain",
        title: "Ten jobs in a chain, on Docker",
        jobs: 10,
        is_chain: true,
        ..ON_DOCKER
    },
];

/// Hex digits that depend only on `seed`.
fn noise(seed: impl ToString) -> String {
    Digest::of(seed.to_string()).hex()
}

fn secret(index: usize) -> String {
    noise(format!("secret {index}"))[..16 + index].to_owned()
}

pub(crate) fn secrets() -> impl Iterator<Item = (String, String)> {
    (0..SECRETS).map(|index| (format!("SECRET_{index}"), secret(index)))
}

/// Like a build's: 80 bytes a line, with hashes, URLs, words that look sensitive, and secrets.
pub(crate) fn log() -> String {
    const MODULES: [&str; 8] =
        ["parser", "token", "storage", "network", "render", "keymap", "config", "worker"];
    let mut log = String::new();
    for line in 0..LOG_LINES {
        let (module, hash) = (MODULES[line * 7 / 3 % MODULES.len()], noise(line));
        let text = match line % 5 {
            _ if line % 1000 == 0 => {
                format!("connecting to the {module} service with {}", secret(line / 1000 % SECRETS))
            }
            0 => format!(
                "   Compiling {module}-{} v0.{}.{} (/workspace/crates/{module})",
                &hash[..6],
                line % 30,
                line % 7
            ),
            1 => format!("test {module}::tests::handles_case_number_{line}_of_the_suite ... ok"),
            2 => format!(
                "2027-01-02T08:{:02}:{:02}Z INFO {module}: request id={} took {}ms",
                line / 6000 % 60,
                line / 100 % 60,
                &hash[..16],
                line % 97
            ),
            3 => format!("  Downloaded https://packages.example/{module}/{}.tar.gz", &hash[..12]),
            _ => format!(
                "warning: unused variable `value_{}` at src/{module}/mod.rs:{}:9",
                line % 500,
                line % 900
            ),
        };
        let _ = writeln!(log, "{text:79.79}");
    }
    log
}

impl Workload {
    pub(crate) fn create(&self, dir: &Path) -> Result<()> {
        let write = |path: &str, text: &str| {
            let path = dir.join(path);
            fs::create_dir_all(path.parent().unwrap_or(dir)).and_then(|()| fs::write(path, text))
        };
        for file in 0..self.files {
            let lines: String = (0..154).map(|line| noise(file * 1000 + line) + "\n").collect();
            write(&format!("src/part{}/module{}/file{file}.txt", file / 1000, file / 50), &lines)?;
        }
        let script = format!(
            "cat {}{EDITED_FILE}",
            if self.log_lines > 0 { format!("/{LOG_FILE} ") } else { String::new() }
        );
        let names: Vec<_> =
            secrets().map(|(name, _)| name).filter(|_| self.log_lines > 0).collect();
        let github = |job: &str| {
            format!(
                "name: ci\non: push\njobs:\n{}",
                self.jobs("  ", &format!("runs-on: ubuntu-latest, {job}"))
            )
        };
        let (checkout, step) = ("{uses: actions/checkout@v4}", format!("{{run: {script}}}"));
        let job = format!("image: {IMAGE}, script: [{script}]");
        write(
            "contd.yml",
            &format!(
                "jobs:\n{}",
                self.jobs("  ", &format!("{job}, secrets: [{}]", names.join(", ")))
            ),
        )?;
        write(".gitlab-ci.yml", &self.jobs("", &job))?;
        write(ACT_WORKFLOW_FILE, &github(&format!("steps: [{checkout}, {step}]")))?;
        write(WORKFLOW_FILE, &github(&format!("container: {IMAGE}, steps: [{checkout}, {step}]")))?;
        write(".gitignore", ".gitlab-ci-local\n")?;
        write(EDITED_FILE, "")?;
        // Git hashes again, on every status, each file that is as new as its index.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let commit = "git init -qb main && git add -A && git -c gc.auto=0 -c user.name=bench -c user.email=bench@localhost commit -qm start";
        crate::run(Command::new("sh").args(["-c", commit]).current_dir(dir))
    }

    fn jobs(&self, indent: &str, fields: &str) -> String {
        let job = |job: usize| {
            let needs = if self.is_chain && job > 0 {
                format!(", needs: [job{}]", job - 1)
            } else {
                String::new()
            };
            format!("{indent}job{job}: {{{fields}{needs}}}\n")
        };
        (0..self.jobs).map(job).collect()
    }
}
