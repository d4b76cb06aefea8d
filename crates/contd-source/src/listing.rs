//! Which paths belong in a snapshot.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use contd_core::config::MAX_FILES;
use contd_core::tree::TreePath;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::git::{Checkout, Repository};
use crate::{Error, Request};

pub(crate) const IGNORE_FILE: &str = ".contdignore";

fn is_reserved(name: &[u8]) -> bool {
    matches!(name, b".git" | b".contd")
}

/// `edited` is as for [`Repository::describe`].
pub(crate) fn of_workspace(
    request: &Request<'_>,
    repository: Option<&Repository<'_>>,
    edited: &mut Option<Vec<u8>>,
) -> Result<(Vec<TreePath>, Option<Checkout>), Error> {
    let (paths, checkout) =
        match repository.map(|repository| repository.describe(request.env, edited)).transpose()? {
            // Git lists nothing in a directory that it ignores, such as one below a home of dotfiles.
            Some((paths, checkout)) if !paths.is_empty() => (paths, Some(checkout)),
            _ => (walk(request.workspace)?, None),
        };
    Ok((wanted(request, paths)?, checkout))
}

/// The files of the repository at `dir` in the workspace, if there is one.
pub(crate) fn of_submodule(request: &Request<'_>, dir: &TreePath) -> Result<Vec<TreePath>, Error> {
    let top = request.workspace.join(dir.as_path());
    let Some(repository) = Repository::at(&top) else { return Ok(Vec::new()) };
    wanted(request, repository.list(request.env)?.0.iter().map(|path| dir.join(path)).collect())
}

pub(crate) fn wanted(
    request: &Request<'_>,
    mut paths: Vec<TreePath>,
) -> Result<Vec<TreePath>, Error> {
    paths.sort();
    paths.dedup();

    let excluded: Vec<_> =
        request.excluded.iter().filter_map(|path| relative(path, request.workspace)).collect();
    let ignores = ignore_files(request.workspace, &paths)?;
    paths.retain(|path| {
        let ignored = || {
            let absolute = request.workspace.join(path.as_path());
            let is_ignored_as = |is_dir| {
                let applicable =
                    ignores.iter().rev().filter(|ignore| absolute.starts_with(ignore.path()));
                let mut verdicts =
                    applicable.map(|ignore| ignore.matched_path_or_any_parents(&absolute, is_dir));
                verdicts
                    .find(|verdict| !verdict.is_none())
                    .is_some_and(|verdict| verdict.is_ignore())
            };
            // The disk is asked only if it makes a difference.
            let (as_file, as_dir) = (is_ignored_as(false), is_ignored_as(true));
            if as_file != as_dir && absolute.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                as_dir
            } else {
                as_file
            }
        };
        !path.as_bytes().split(|&byte| byte == b'/').any(is_reserved)
            && !excluded.iter().any(|excluded| path.as_path().starts_with(excluded.as_path()))
            && (ignores.is_empty() || !ignored())
    });
    Ok(paths)
}

fn relative(path: &Path, base: &Path) -> Option<TreePath> {
    TreePath::new(path.strip_prefix(base).ok()?.as_os_str().as_bytes())
}

/// Outermost first. The workspace's own counts even if Git ignores it.
fn ignore_files(workspace: &Path, paths: &[TreePath]) -> Result<Vec<Gitignore>, Error> {
    let nested = format!("/{IGNORE_FILE}");
    let mut files = vec![workspace.join(IGNORE_FILE)];
    files.extend(
        paths
            .iter()
            .filter(|path| path.as_bytes().ends_with(nested.as_bytes()))
            .map(|path| workspace.join(path.as_path())),
    );
    files.sort_by_key(|file| file.components().count());
    let read = |file: PathBuf| {
        let text = std::fs::read_to_string(&file)
            .map_err(|error| Error::Unreadable(contd_fs::at(&file)(error).to_string()))?;
        let mut builder = GitignoreBuilder::new(file.parent().unwrap_or(workspace));
        for line in text.trim_start_matches('\u{feff}').split(['\r', '\n']) {
            builder.add_line(None, line)?;
        }
        Ok(builder.build()?)
    };
    files.into_iter().filter(|file| file.is_file()).map(read).collect()
}

fn walk(dir: &Path) -> Result<Vec<TreePath>, Error> {
    let walker = ignore::WalkBuilder::new(dir)
        .standard_filters(false)
        .git_ignore(true)
        .require_git(false)
        .add_custom_ignore_filename(IGNORE_FILE)
        .filter_entry(|entry| !is_reserved(entry.file_name().as_bytes()))
        .build();
    let mut paths = Vec::new();
    for entry in walker {
        match entry {
            Ok(entry) => paths.extend(relative(entry.path(), dir)),
            Err(error)
                if error
                    .io_error()
                    .is_some_and(|error| error.kind() == std::io::ErrorKind::NotFound) => {}
            Err(error) => return Err(Error::Unreadable(error.to_string())),
        }
        if paths.len() > MAX_FILES {
            return Err(Error::TooManyFiles);
        }
    }
    Ok(paths)
}
