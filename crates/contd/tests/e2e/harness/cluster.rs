//! The cluster that `scripts/test-kubernetes.sh` started. contd has only the documented Role there.

use std::path::PathBuf;

use super::{Outcome, Project, real_part};

pub(crate) fn dir() -> PathBuf {
    real_part("CONTD_TEST_CLUSTER")
}

/// A command that gives every node the image on its standard input.
pub(crate) fn loader() -> String {
    format!("{}/../../scripts/test-cluster.sh load {}", env!("CARGO_MANIFEST_DIR"), dir().display())
}

impl Project {
    pub(crate) fn is_on_a_cluster(&self) -> bool {
        self.runtime == "kubernetes"
    }

    /// The seconds to add to a time-out that is meant to strike once its job runs.
    pub(crate) fn time_to_start(&self) -> u32 {
        if self.is_on_a_cluster() { 20 } else { 0 }
    }

    /// As the cluster's administrator.
    #[track_caller]
    pub(crate) fn kubectl(&self, args: &[&str]) -> String {
        Outcome::of(
            self.program("kubectl")
                .env("KUBECONFIG", dir().join("state/kubeconfig"))
                .arg("--cache-dir")
                .arg(dir().join("state/cache"))
                .args(args),
        )
        .exits(0)
        .stdout
    }

    /// This project's, such as `pods`, each as `template` shows it.
    pub(crate) fn listed(&self, kinds: &str, template: &str) -> Vec<String> {
        let (label, format) = (
            self.label().replace("label=", "-l"),
            format!("-ojsonpath={{range .items[*]}}{template} {{end}}"),
        );
        self.kubectl(&["get", kinds, &label, &format])
            .split_whitespace()
            .map(str::to_owned)
            .collect()
    }

    pub(crate) fn objects(&self) -> Vec<String> {
        self.listed("jobs,pods", "{.metadata.name}")
    }
}
