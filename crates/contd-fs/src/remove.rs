//! Removes trees that a job made: unreadable, or nested deeper than any stack.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode};
use rustix::io::Errno;

use crate::Dir;

/// Deeper directories are moved to the top and removed from there.
const MAX_DEPTH: usize = 64;

/// Removes whatever is at `path`, if anything.
pub fn remove_all(path: &Path) -> io::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    match Dir::open(parent).and_then(|parent| parent.remove(name.as_bytes())) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(crate::at(path)(error)),
        _ => Ok(()),
    }
}

impl Dir {
    /// Removes whatever has this name, if anything.
    pub fn remove(&self, name: &[u8]) -> io::Result<()> {
        let Some(top) = self.unlink_or_open(name)? else { return Ok(()) };
        while top.empty(&top, 0)? {}
        Ok(fs::unlinkat(self, name, AtFlags::REMOVEDIR)?)
    }

    /// Returns whether anything was moved to `top`.
    fn empty(&self, top: &Dir, depth: usize) -> io::Result<bool> {
        let mut moved = false;
        for name in self.names()? {
            let Some(child) = self.unlink_or_open(&name)? else { continue };
            if depth == MAX_DEPTH {
                fs::renameat(self, name, top, format!(".deep-{}", fs::fstat(&child)?.st_ino))?;
                moved = true;
            } else {
                moved |= child.empty(top, depth + 1)?;
                fs::unlinkat(self, name, AtFlags::REMOVEDIR)?;
            }
        }
        Ok(moved)
    }

    /// Unlinks a file or link. A directory is made writable and opened.
    fn unlink_or_open(&self, name: &[u8]) -> io::Result<Option<Dir>> {
        match fs::unlinkat(self, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => return Ok(None),
            Err(Errno::ISDIR | Errno::PERM) => {}
            Err(error) => return Err(error.into()),
        }
        let stat = self.stat(name)?;
        if fs::FileType::from_raw_mode(stat.st_mode).is_dir() && stat.st_mode & 0o700 != 0o700 {
            fs::chmodat(self, name, Mode::RWXU, AtFlags::empty())?;
        }
        self.child(name).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_deep_and_unreadable_trees_and_follows_no_link() {
        let temp = tempfile::tempdir().unwrap();
        std::fs::create_dir(temp.path().join("kept")).unwrap();
        std::fs::write(temp.path().join("kept/file"), "").unwrap();
        let mut dir = Dir::open(temp.path()).unwrap();
        for _ in 0..3000 {
            dir = dir.ensure_child(b"deep").unwrap();
        }
        fs::symlinkat(temp.path().join("kept"), &dir, "link").unwrap();
        fs::fchmod(&dir, Mode::empty()).unwrap();

        remove_all(&temp.path().join("deep")).unwrap();
        assert_eq!(Dir::open(temp.path()).unwrap().names().unwrap(), [b"kept"]);
        assert!(temp.path().join("kept/file").exists());
    }
}
