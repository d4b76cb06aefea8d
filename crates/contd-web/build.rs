//! With the feature `editor`, bundles Monaco from its npm package. Without it, nothing needs Node.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=editor");
    if env::var_os("CARGO_FEATURE_EDITOR").is_none() {
        return Ok(());
    }
    let dir = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    for file in ["package.json", "package-lock.json", "editor.js", "worker.js"] {
        fs::copy(format!("editor/{file}"), dir.join(file))?;
    }
    for arguments in
        [&["ci", "--ignore-scripts", "--no-audit", "--no-fund"][..], &["run", "bundle"]]
    {
        let ran = Command::new("npm").args(arguments).current_dir(&dir).status();
        if !ran
            .map_err(|error| io::Error::other(format!("the feature `editor` needs npm: {error}")))?
            .success()
        {
            return Err(io::Error::other(format!("`npm {}` failed", arguments.join(" "))));
        }
    }
    let notices = ["LICENSE", "ThirdPartyNotices.txt"]
        .map(|file| fs::read(dir.join("node_modules/monaco-editor").join(file)));
    fs::write(
        dir.join("bundle/NOTICES"),
        notices.into_iter().collect::<io::Result<Vec<_>>>()?.concat(),
    )?;
    fs::remove_dir_all(dir.join("node_modules"))
}
