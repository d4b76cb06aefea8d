//! Asks the system's Git what a checkout holds, so that every rule of the user's applies.

use std::collections::BTreeMap;
use std::ffi::OsStr;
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
    pub(crate) untracked: std::sync::Arc<[TreePath]>,
}

#[derive(Default)]
struct Status {
    revision: Option<String>,
    branch: Option<String>,
    /// One tracked path that differs from HEAD, from the top of the checkout.
    edited: Option<Vec<u8>>,
}

impl Status {
    fn parse(porcelain: &[u8]) -> Self {
        let mut status = Self::default();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        for record in porcelain.split(|&byte| byte == 0) {
            let path_after = |fields: usize| {
                record.splitn(fields + 1, |&byte| byte == b' ').last().map(<[u8]>::to_vec)
            };
            if let Some(revision) = record.strip_prefix(b"# branch.oid ") {
                status.revision = (revision != b"(initial)").then(|| text(revision));
            } else if let Some(branch) = record.strip_prefix(b"# branch.head ") {
                status.branch = (branch != b"(detached)").then(|| text(branch));
            } else if record.starts_with(b"1 ") {
                status.edited = path_after(8);
            } else if record.starts_with(b"u ") {
                status.edited = path_after(10);
            }
        }
        status
    }
}

pub(crate) struct Repository<'a> {
    /// The directory to list, at or below the top of the checkout.
    dir: &'a Path,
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
        git_dir.join("HEAD").exists().then_some(Self { dir: top, git_dir })
    }

    /// Differs whenever HEAD or the index has moved. `None` while Git is changing them.
    pub(crate) fn fingerprint(&self) -> Option<[Option<Stamp>; 2]> {
        let stamp = |name| rustix::fs::stat(self.git_dir.join(name)).ok().as_ref().map(Stamp::of);
        stamp("index.lock").is_none().then(|| [stamp("HEAD"), stamp("index")])
    }

    /// Tracked files, even if ignored or deleted, and untracked ones that are not ignored. A
    /// repository inside this one is listed as its directory. Also returns the untracked ones alone.
    pub(crate) fn list(
        &self,
        env: &BTreeMap<String, String>,
    ) -> Result<(Vec<TreePath>, Vec<TreePath>), Error> {
        let listed = finish(self.start(
            &["ls-files", "-zt", "--cached", "--others", "--exclude-standard"],
            None,
            env,
        )?)?;
        let records =
            || listed.split(|&byte| byte == 0).filter_map(|record| record.split_at_checked(2));
        let path = |(_, path): (_, &[u8])| TreePath::new(path.strip_suffix(b"/").unwrap_or(path));
        Ok((
            records().filter_map(path).collect(),
            records().filter(|(tag, _)| tag == b"? ").filter_map(path).collect(),
        ))
    }

    /// Like [`Self::list`], with the state of the checkout.
    ///
    /// To call it clean Git must look at every file, but one file shows that it is dirty. `edited`
    /// remembers one from look to look, as it is likely to be edited still.
    pub(crate) fn describe(
        &self,
        env: &BTreeMap<String, String>,
        edited: &mut Option<Vec<u8>>,
    ) -> Result<(Vec<TreePath>, Checkout), Error> {
        let start_status = |path: Option<&[u8]>| {
            let pathspec = path.map_or(b".".to_vec(), |path| [b":(top,literal)", path].concat());
            let args = [
                "status",
                "--porcelain=v2",
                "-z",
                "--branch",
                "--no-ahead-behind",
                "--no-renames",
                "-uno",
                "--",
            ];
            self.start(&args, Some(OsStr::from_bytes(&pathspec)), env)
        };
        let guess = edited.take();
        let status = start_status(guess.as_deref())?;
        let listed = self.list(env);
        let mut status = finish(status).map(|status| Status::parse(&status));
        let (paths, untracked) = listed?;
        if guess.is_some() && !status.as_ref().is_ok_and(|status| status.edited.is_some()) {
            status = finish(start_status(None)?).map(|status| Status::parse(&status));
        }
        let Status { revision, branch, edited: found } = status?;
        *edited = found;
        Ok((
            paths,
            Checkout {
                revision,
                branch,
                dirty: !untracked.is_empty() || edited.is_some(),
                untracked: untracked.into(),
            },
        ))
    }

    fn start(
        &self,
        args: &[&str],
        last: Option<&OsStr>,
        env: &BTreeMap<String, String>,
    ) -> Result<Child, Error> {
        let started = command(self.dir, env)?.args(args).args(last).spawn();
        started.map_err(|error| Error::Git(format!("cannot run it: {error}")))
    }
}

/// Git in `dir`, with its output piped.
pub(crate) fn command(dir: &Path, env: &BTreeMap<String, String>) -> Result<Command, Error> {
    // Given a bare name, `Command` would fork the whole daemon to search the caller's PATH.
    let dirs = env.get("PATH").map_or("/usr/local/bin:/usr/bin:/bin", String::as_str).split(':');
    let is_program = |path: &PathBuf| {
        path.is_absolute()
            && path.is_file()
            && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    let git = dirs.map(|dir| Path::new(dir).join("git")).find(is_program);
    let mut command =
        Command::new(git.ok_or_else(|| Error::Git("it is not on PATH; install it".to_owned()))?);
    // Inside the daemon's user namespace files seem to have another owner than the index
    // recorded, and a full stat check would hash them all again.
    command.args([
        "--no-optional-locks",
        "-c",
        "core.fsmonitor=false",
        "-c",
        "core.checkStat=minimal",
    ]);
    command.current_dir(dir).env_clear().envs(env);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

pub(crate) fn finish(git: Child) -> Result<Vec<u8>, Error> {
    let output = git.wait_with_output()?;
    if !output.status.success() {
        return Err(Error::Git(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(output.stdout)
}
