//! The usual way to test each kind of project.

use std::path::Path;

struct Job {
    script: Vec<String>,
    cache: &'static str,
    /// Further fields, as lines of YAML.
    more: &'static [&'static str],
}

struct Project<'a>(&'a Path);

/// The kinds of project in `dir`, and their jobs as YAML.
pub(super) fn jobs(dir: &Path) -> (Vec<&'static str>, String) {
    let project = Project(dir);
    let languages = [
        ("Rust", project.rust()),
        ("Node", project.node()),
        ("Python", project.python()),
        ("Go", project.go()),
    ];
    let mut found: Vec<_> =
        languages.into_iter().filter_map(|(kind, job)| Some((kind, job?))).collect();
    found.extend(project.make().filter(|_| found.is_empty()).map(|job| ("Make", job)));
    let name = |kind: &str| if found.len() == 1 { "test".to_owned() } else { kind.to_lowercase() };
    let jobs: String = found.iter().map(|(kind, job)| job.yaml(&name(kind))).collect();
    let blank = || {
        Job { script: vec!["echo 'Put your commands here'".to_owned()], cache: "", more: &[] }
            .yaml("test")
    };
    (found.iter().map(|(kind, _)| *kind).collect(), if jobs.is_empty() { blank() } else { jobs })
}

impl Job {
    fn yaml(&self, name: &str) -> String {
        let mut lines = vec!["script:".to_owned()];
        lines.extend(self.script.iter().map(|command| format!("  - {command}")));
        lines.extend((!self.cache.is_empty()).then(|| format!("cache: [{}]", self.cache)));
        lines.extend(self.more.iter().map(|&line| line.to_owned()));
        format!(
            "  {name}:\n{}",
            lines.iter().map(|line| format!("    {line}\n")).collect::<String>()
        )
    }
}

impl Project<'_> {
    fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.join(name))
            .unwrap_or_default()
            .trim_start_matches('\u{feff}')
            .to_owned()
    }

    fn rust(&self) -> Option<Job> {
        let all = if self.read("Cargo.toml").contains("[workspace") { " --workspace" } else { "" };
        self.has("Cargo.toml").then(|| Job {
            script: vec![format!("cargo test{all}")],
            cache: "target, ~/.cargo",
            more: &[],
        })
    }

    fn node(&self) -> Option<Job> {
        let manifest: serde_json::Value = serde_json::from_str(&self.read("package.json")).ok()?;
        // `npm ci` would delete the cached node_modules.
        let (tool, install) = match () {
            () if self.has("pnpm-lock.yaml") => ("corepack pnpm", "install --frozen-lockfile"),
            () if self.has("yarn.lock") => ("corepack yarn", "install"),
            () => ("npm", "install --no-audit --no-fund --prefer-offline"),
        };
        let is_real = |name: &&str| {
            manifest["scripts"][name]
                .as_str()
                .is_some_and(|script| !script.contains("no test specified"))
        };
        let scripts =
            ["build", "test"].into_iter().filter(is_real).map(|name| format!("{tool} run {name}"));
        Some(Job {
            script: [format!("{tool} {install}")].into_iter().chain(scripts).collect(),
            cache: "node_modules, ~/.npm, ~/.cache",
            more: &[],
        })
    }

    fn python(&self) -> Option<Job> {
        const PYTEST: &str = "pytest --junit-xml /output/junit.xml";
        let (is_package, manifest) =
            (self.has("pyproject.toml") || self.has("setup.py"), self.read("pyproject.toml"));
        let requirements = [
            "requirements.txt",
            "requirements-dev.txt",
            "requirements-test.txt",
            "requirements/tests.txt",
            "tests/requirements.txt",
        ];
        let mut wanted: Vec<_> = requirements
            .into_iter()
            .filter(|file| self.has(file))
            .map(|file| format!("-r {file}"))
            .collect();
        let script = if self.has("uv.lock") && is_on_path("uv") {
            vec![format!("uv run --with pytest {PYTEST}")]
        } else if is_package || !wanted.is_empty() {
            let manifest: toml::Table = manifest.parse().unwrap_or_default();
            let for_tests = |table: Option<&toml::Value>| {
                ["test", "tests", "testing", "dev"]
                    .into_iter()
                    .find_map(|name| Some((name, table?.get(name)?.clone())))
            };
            let extra = for_tests(
                manifest.get("project").and_then(|project| project.get("optional-dependencies")),
            );
            wanted.extend(
                is_package.then(|| {
                    extra.map_or("-e .".to_owned(), |(name, _)| format!("-e '.[{name}]'"))
                }),
            );
            // Older versions of pip know no dependency groups.
            let group = for_tests(manifest.get("dependency-groups"))
                .and_then(|(_, group)| group.as_array().cloned())
                .unwrap_or_default();
            let names = group
                .iter()
                .filter_map(|item| item.as_str())
                .filter(|item| !item.contains(['#', ':']) && *item != "pytest");
            wanted.extend(names.map(crate::terminal::shell_word));
            vec![
                "test -x .venv/bin/pip || python3 -m venv .venv".to_owned(),
                format!(
                    ".venv/bin/pip install --quiet --disable-pip-version-check pytest {}",
                    wanted.join(" ")
                ),
                format!(".venv/bin/python -m {PYTEST}"),
            ]
        } else {
            return None;
        };
        Some(Job { script, cache: ".venv, ~/.cache", more: &["junit: /output/junit.xml"] })
    }

    fn go(&self) -> Option<Job> {
        self.has("go.mod").then(|| Job {
            script: vec!["go vet ./...".to_owned(), "go test ./...".to_owned()],
            cache: "~/go/pkg, ~/.cache",
            more: &[],
        })
    }

    fn make(&self) -> Option<Job> {
        let makefile = self
            .read(["GNUmakefile", "makefile", "Makefile"].into_iter().find(|name| self.has(name))?);
        let has_target = |name: &&str| {
            makefile.lines().any(|line| {
                line.split_once(':').is_some_and(|(targets, _)| targets.trim_end() == *name)
            })
        };
        let test =
            ["test", "check"].into_iter().find(has_target).map(|target| format!("make {target}"));
        Some(Job {
            script: ["make".to_owned()].into_iter().chain(test).collect(),
            cache: "",
            more: &[],
        })
    }
}

fn is_on_path(program: &str) -> bool {
    std::env::var_os("PATH")
        .is_some_and(|path| std::env::split_paths(&path).any(|dir| dir.join(program).is_file()))
}
