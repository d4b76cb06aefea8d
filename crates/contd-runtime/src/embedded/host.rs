//! `image: host`: the machine's own programs and toolchains, read-only, and nothing else of it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use contd_core::api::Caller;
use contd_core::tree::Node;

use super::rootfs::Skeleton;
use crate::init::DEFAULT_PATH;

/// Not `/root`, under which root's own toolchains appear.
const HOME: &str = "/home/contd";

const SYSTEM: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

/// What programs need from `/etc`. None of it holds a credential.
const ETC: &[&str] = &[
    "ld.so.cache",
    "alternatives",
    "os-release",
    "protocols",
    "services",
    "mime.types",
    "ssl/certs",
    "ssl/cert.pem",
    "ssl/openssl.cnf",
    "ca-certificates/extracted",
    "pki/tls/certs",
    "pki/tls/cert.pem",
    "pki/tls/openssl.cnf",
    "pki/ca-trust/extracted",
    "crypto-policies",
    "maven/m2.conf",
    "maven/logging",
];

#[derive(Default)]
pub(super) struct View {
    pub binds: Vec<PathBuf>,
    pub masked: Vec<PathBuf>,
    pub env: BTreeMap<String, String>,
}

impl View {
    /// Adds to `skeleton` what the view needs there. `hidden` stays out even if it lies in `/usr`.
    pub(super) fn new(
        caller: &Caller,
        hidden: &[PathBuf],
        skeleton: &mut Skeleton,
    ) -> Result<Self> {
        let mut view = Self::default();
        for path in SYSTEM
            .iter()
            .map(PathBuf::from)
            .chain(ETC.iter().map(|name| Path::new("/etc").join(name)))
        {
            view.show_system_path(path, skeleton);
        }
        // Distributions keep parts of each JDK here.
        let etc = fs::read_dir("/etc").into_iter().flatten().flatten();
        let mut java: Vec<_> = etc
            .filter(|entry| entry.file_name().as_bytes().starts_with(b"java"))
            .map(|entry| entry.path())
            .collect();
        java.sort();
        java.iter().for_each(|path| view.show_system_path(path.clone(), skeleton));
        skeleton.add_file("/etc/passwd", format!("root:x:0:0::{HOME}:/bin/sh\ncontd:x:1000:1000::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"));
        skeleton.add_file("/etc/group", "root:x:0:\ncontd:x:1000:\nnogroup:x:65534:\n");
        skeleton.add(HOME, Node::PARENT);
        skeleton.add("/run", Node::PARENT);
        skeleton.add("/var/tmp", Node::Dir { mode: 0o1777 });

        let toolchains = Toolchains::of(caller);
        for path in toolchains.shown.into_iter().filter(|path| path.is_absolute() && path.exists())
        {
            view.show(path, skeleton);
        }
        let mut programs = toolchains.programs;
        for written in &caller.config.host_paths {
            let path = written
                .strip_prefix("~")
                .map_or_else(|_| written.clone(), |rest| toolchains.home.join(rest));
            let wrong = || format!("`host_paths` in config.toml has {}", written.display());
            ensure!(
                path.is_absolute() && path.parent().is_some(),
                "{}; give an absolute path below /",
                wrong()
            );
            path.metadata().with_context(wrong)?;
            programs.push(if path.ends_with("bin") { path.clone() } else { path.join("bin") });
            view.show(path.components().collect(), skeleton);
        }
        let hidden = hidden
            .iter()
            .cloned()
            .chain(["/usr/local/etc".into()])
            .chain(toolchains.credentials)
            .chain(java.iter().map(|java| java.join("management")));
        view.masked = hidden.flat_map(|path| view.aliases(&path)).collect();

        // The caller's order decides between versions of a tool, as it does in their shell.
        let own = caller.env.get("PATH").into_iter().flat_map(std::env::split_paths);
        let mut path: Vec<String> = Vec::new();
        for dir in own.chain(programs).chain(std::env::split_paths(DEFAULT_PATH)) {
            let is_visible = SYSTEM
                .iter()
                .map(Path::new)
                .chain(view.binds.iter().map(PathBuf::as_path))
                .any(|shown| dir.starts_with(shown));
            let is_useful = (is_visible
                || view.binds.iter().any(|bind| bind.parent() == Some(&dir)))
                && dir.is_dir();
            path.extend(
                dir.to_str()
                    .filter(|dir| is_useful && !path.iter().any(|seen| seen == dir))
                    .map(str::to_owned),
            );
        }
        view.env = toolchains.env;
        view.env.insert("PATH".to_owned(), path.join(":"));
        Ok(view)
    }

    /// Small files are copied: a mount costs more, and would miss their replacement.
    fn show_system_path(&mut self, path: PathBuf, skeleton: &mut Skeleton) {
        if let Ok(target) = path.read_link() {
            skeleton.add(&path, Node::Link { target: target.as_os_str().as_bytes().into() });
        } else if path.is_dir() {
            self.show(path, skeleton);
        } else if let Ok(content) = fs::read(&path) {
            skeleton.add_file(&path, content);
        }
    }

    fn show(&mut self, path: PathBuf, skeleton: &mut Skeleton) {
        if self.binds.iter().any(|bind| path.starts_with(bind)) {
            return;
        }
        if path.is_dir() {
            skeleton.add(&path, Node::PARENT);
        } else {
            skeleton.add_file(&path, "");
        }
        self.binds.push(path);
    }

    /// Each path at which the view would show `hidden`.
    fn aliases(&self, hidden: &Path) -> Vec<PathBuf> {
        let Ok(hidden) = hidden.canonicalize() else { return Vec::new() };
        let alias =
            |bind: &PathBuf| Some(bind.join(hidden.strip_prefix(bind.canonicalize().ok()?).ok()?));
        self.binds.iter().filter_map(alias).collect()
    }
}

/// The usual places of toolchains that users install for themselves.
struct Toolchains {
    home: PathBuf,
    shown: Vec<PathBuf>,
    programs: Vec<PathBuf>,
    /// Places among `shown` where these tools keep logins.
    credentials: Vec<PathBuf>,
    env: BTreeMap<String, String>,
}

impl Toolchains {
    fn of(caller: &Caller) -> Self {
        let home = PathBuf::from(caller.env.get("HOME").map_or("/nonexistent", String::as_str));
        let place = |variable, default| {
            caller.env.get(variable).map_or_else(|| home.join(default), PathBuf::from)
        };
        let (cargo, rustup) = (place("CARGO_HOME", ".cargo"), place("RUSTUP_HOME", ".rustup"));
        let (pyenv, node) =
            (place("PYENV_ROOT", ".pyenv"), place("NVM_DIR", ".nvm").join("versions/node"));
        let (uv, go) =
            (place("XDG_DATA_HOME", ".local/share").join("uv/python"), place("GOROOT", "sdk/go"));

        let mut programs =
            vec![cargo.join("bin"), pyenv.join("shims"), home.join("go/bin"), go.join("bin")];
        let mut shown = vec![rustup.clone(), pyenv.clone(), node.clone(), uv.clone(), go];
        shown.extend(
            programs
                .iter()
                .cloned()
                .chain(["uv", "uvx"].map(|name| home.join(".local/bin").join(name))),
        );
        programs.extend([home.join(".local/bin"), "/usr/local/go/bin".into()]);

        let node_versions = fs::read_dir(node).into_iter().flatten().flatten();
        let mut credentials: Vec<_> =
            node_versions.map(|version| version.path().join("etc")).collect();
        credentials.extend(["credentials", "credentials.toml"].map(|name| cargo.join(name)));
        credentials.push("/usr/etc/npmrc".into());

        let roots = [("RUSTUP_HOME", rustup), ("PYENV_ROOT", pyenv), ("UV_PYTHON_INSTALL_DIR", uv)];
        let roots = roots.into_iter().filter(|(_, root)| root.is_dir());
        let mut env: BTreeMap<_, _> =
            roots.map(|(name, root)| (name.to_owned(), root.display().to_string())).collect();
        env.insert("LANG".to_owned(), "C.UTF-8".to_owned());
        Self { home, shown, programs, credentials, env }
    }
}
