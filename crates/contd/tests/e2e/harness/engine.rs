//! The container engine that `scripts/test-real-parts.sh` started.

use std::path::PathBuf;

use super::{Outcome, Project, real_part};

/// In the engine: Debian, with a C compiler and Git.
pub(crate) const TOOLS_IMAGE: &str = "local/tools";

pub(crate) fn socket() -> PathBuf {
    real_part("CONTD_TEST_ENGINE")
}

impl Project {
    /// Runs the `docker` command on the test engine, and returns the words it printed.
    #[track_caller]
    pub(crate) fn docker(&self, args: &[&str]) -> Vec<String> {
        let mut docker = self.program("docker");
        docker.env("DOCKER_HOST", format!("unix://{}", socket().display())).args(args);
        Outcome::of(&mut docker).exits(0).stdout.split_whitespace().map(str::to_owned).collect()
    }

    pub(crate) fn label(&self) -> String {
        format!("label=contd.home={}", contd_fs::Home::under(&self.home).id())
    }

    /// This project's, running or not.
    pub(crate) fn containers(&self) -> Vec<String> {
        self.docker(&["ps", "--all", "--quiet", "--filter", &self.label()])
    }

    pub(crate) fn volumes(&self) -> Vec<String> {
        self.docker(&["volume", "ls", "--quiet", "--filter", &self.label()])
    }
}
