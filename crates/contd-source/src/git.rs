//! Asks the system's Git what a checkout holds, so that every rule of the user's applies.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use contd_core::tree::TreePath;
use contd_fs::Stamp;

use crate::Error;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkout {
    /// `None` before the first commit.
    pub revision: Option<String>,
    /// `None` with a detached HEAD.
    pub branch: Option<String>,
    pub dirty: bool,
}

pub(crate) struct Repository<'a> {
    /// The directory to list, at or below the top of the checkout.
    dir: &'a Path,
    top: &'a Path,
    git_dir: PathBuf,
}

impl<'a> Repository<'a> {
    pub(crate) fn containing(dir: &'a Path) -> Option<Self> {
        dir.ancestors().find_map(|top| Some(Self { dir, ..Self::at(top)? }))
    }

    pub(crate) fn at(top: &'a Path) -> Option<Self> {
        // In a worktree or a submodule, `.git` is a file that names the directory.
        let pointer = fs::read_to_string(top.join(".git")).unwrap_or_default();
        let git_dir = top.join(pointer.strip_prefix("gitdir:").map_or(".git", str::trim));
        git_dir.join("HEAD").exists().then_some(Self { dir: top, top, git_dir })
    }

    /// Differs whenever HEAD or the index has moved. `None` while Git is changing them.
    pub(crate) fn fingerprint(&self) -> Option<[Option<Stamp>; 2]> {
        let stamp = |name| rustix::fs::stat(self.git_dir.join(name)).ok().as_ref().map(Stamp::of);
        stamp("index.lock").is_none().then(|| [stamp("HEAD"), stamp("index")])
    }

    /// Tracked files, even if ignored or deleted, and untracked ones that are not ignored. A
    /// repository inside this one is listed as its directory.
    pub(crate) fn list(
        &self,
        env: &BTreeMap<String, String>,
    ) -> Result<(Vec<TreePath>, Checkout), Error> {
        let status = [
            "status",
            "--porcelain=v2",
            "-z",
            "--branch",
            "--no-ahead-behind",
            "--no-renames",
            "-uall",
            "--",
            ".",
        ];
        let status = self.start(&status, env)?;
        let tracked = self.start(&["ls-files", "-z"], env).and_then(|git| self.finish(git));
        let status = self.finish(status)?;

        let mut paths: Vec<_> =
            tracked?.split(|&byte| byte == 0).filter_map(TreePath::new).collect();
        let mut checkout = Checkout::default();
        let prefix = self.dir.strip_prefix(self.top).unwrap_or(self.dir).join("");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        for record in status.split(|&byte| byte == 0).filter(|record| !record.is_empty()) {
            if let Some(revision) = record.strip_prefix(b"# branch.oid ") {
                checkout.revision = (revision != b"(initial)").then(|| text(revision));
            } else if let Some(branch) = record.strip_prefix(b"# branch.head ") {
                checkout.branch = (branch != b"(detached)").then(|| text(branch));
            } else if !record.starts_with(b"#") {
                checkout.dirty = true;
                let untracked = record
                    .strip_prefix(b"? ")
                    .and_then(|path| path.strip_prefix(prefix.as_os_str().as_bytes()));
                paths.extend(
                    untracked
                        .and_then(|path| TreePath::new(path.strip_suffix(b"/").unwrap_or(path))),
                );
            }
        }
        Ok((paths, checkout))
    }

    fn start(&self, args: &[&str], env: &BTreeMap<String, String>) -> Result<Child, Error> {
        // Given a bare name, `Command` would fork the whole daemon to search the caller's PATH.
        let dirs =
            env.get("PATH").map_or("/usr/local/bin:/usr/bin:/bin", String::as_str).split(':');
        let is_program = |path: &PathBuf| {
            path.is_absolute()
                && path.is_file()
                && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
        };
        let git = dirs.map(|dir| Path::new(dir).join("git")).find(is_program);
        let git = git.ok_or_else(|| Error::Git("it is not on PATH; install it".to_owned()))?;
        // Inside the daemon's user namespace files seem to have another owner than the index
        // recorded, and a full stat check would hash them all again.
        Command::new(git)
            .args([
                "--no-optional-locks",
                "-c",
                "core.fsmonitor=false",
                "-c",
                "core.checkStat=minimal",
            ])
            .args(args)
            .current_dir(self.dir)
            .env_clear()
            .envs(env)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| Error::Git(format!("cannot run `git` : {error}")))
    }
    fn finish(&self, git: Child) -> Result<Vec<u8>, Error> {
        let output = git.wait_with_output()?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(Error::Git(format!("in {}: {}", self.dir.display(), said.trim())));
        }
        Ok(output.stdout)
    }
}
