//! This very program, with the loader and the libraries that let it run in any image.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

const NAME: &str = "contd";

pub(crate) struct Program {
    /// By name: where each file is, and how much of it is needed.
    files: BTreeMap<String, (PathBuf, u64)>,
}

impl Program {
    /// The files that this process has mapped are just those it needs.
    pub(crate) fn this() -> Result<Self> {
        let own = fs::read_link("/proc/self/exe")?;
        let (mut files, mut own_length) = (BTreeMap::new(), 0);
        for line in fs::read_to_string("/proc/self/maps")?.lines() {
            let Some((path, is_code, end)) = mapping(line) else { continue };
            if own.as_os_str() == path {
                own_length = end.max(own_length);
            } else if is_code {
                // After an upgrade, the libraries that took their place serve as well.
                let path = PathBuf::from(path.trim_end_matches(" (deleted)"));
                let name = path.file_name().context("a library has no name")?;
                files.insert(name.to_string_lossy().into_owned(), (path, u64::MAX));
            }
        }
        // Symbols and debug information lie behind all that is mapped.
        files.insert(NAME.to_owned(), ("/proc/self/exe".into(), own_length));
        Ok(Self { files })
    }

    /// Starts the agent, where `dir` holds the files of [`Self::write_tar`].
    pub(crate) fn command(&self, dir: &str) -> Vec<String> {
        let names = self.files.keys().filter(|&name| name != NAME);
        let (loader, libraries): (Vec<_>, Vec<_>) = names.partition(|name| name.starts_with("ld-"));
        let path = |name: &str| format!("{dir}/{name}");
        let mut command = Vec::new();
        if let Some(loader) = loader.first() {
            // A library that is preloaded is found by its soname, whatever its file is called.
            let libraries: Vec<_> = libraries.iter().map(|name| path(name)).collect();
            command.extend([path(loader), "--preload".to_owned(), libraries.join(":")]);
        }
        command.extend([path(NAME), crate::HELPER_COMMAND.to_owned(), super::STAGE.to_owned()]);
        command
    }

    pub(crate) fn write_tar(&self, target: impl Write) -> io::Result<()> {
        let mut tar = tar::Builder::new(target);
        for (name, (path, needed)) in &self.files {
            let file = File::open(path).map_err(contd_fs::at(path))?;
            let size = file.metadata()?.len().min(*needed);
            let mut header = tar::Header::new_gnu();
            header.set_size(size);
            header.set_mode(0o555);
            header.set_uid(0);
            header.set_gid(0);
            tar.append_data(&mut header, name, file.take(size))?;
        }
        tar.into_inner()?.flush()
    }
}

/// A line of `/proc/self/maps`: the file, whether it is executable there, and the offset it ends at.
fn mapping(line: &str) -> Option<(&str, bool, u64)> {
    let mut fields = line.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let (permissions, offset) = (fields.next()?, fields.next()?);
    let number = |hex| u64::from_str_radix(hex, 16).ok();
    Some((
        &line[line.find('/')?..],
        permissions.contains('x'),
        number(offset)? + number(end)? - number(start)?,
    ))
}
