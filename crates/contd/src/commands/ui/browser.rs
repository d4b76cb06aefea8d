//! Opens the UI. Other users can read a process's arguments, so the browser is given a private
//! file that leads to the address, and never the address itself.

use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::context::variable;

const CHROMIUMS: [&str; 8] = [
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "brave-browser",
    "microsoft-edge",
    "vivaldi",
    "chrome",
];
/// It talks to nothing but the UI, and keeps no password.
const WINDOW_FLAGS: [&str; 8] = [
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-extensions",
    "--password-store=basic",
    "--window-size=1360,900",
];

/// Dropping it ends the window, and removes the file and the window's profile.
#[derive(Default)]
pub(super) struct Browser {
    /// With what it has written to stderr.
    window: Option<(Child, std::fs::File)>,
    dir: Option<TempDir>,
}

impl Browser {
    /// Returns the address of a file that leads to `address`.
    fn signpost(&mut self, address: &str) -> Result<(String, &Path)> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let dir = self
            .dir
            .insert(tempfile::Builder::new().prefix("contd-ui-").permissions(private).tempdir()?)
            .path();
        let file = dir.join("open.html");
        std::fs::write(&file, contd_web::signpost(address))?;
        let escaped = file.as_os_str().as_bytes().iter().map(|&byte| match byte {
            b'/' | b'-' | b'.' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => {
                char::from(byte).to_string()
            }
            _ => format!("%{byte:02X}"),
        });
        Ok((format!("file://{}", escaped.collect::<String>()), dir))
    }

    pub(super) fn open_tab(&mut self, address: &str) -> Result<()> {
        if ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].map(variable) == [None, None, None] {
            return Ok(());
        }
        let mut opener = Command::new(variable("BROWSER").unwrap_or("xdg-open".into()));
        // In a group of its own, so that Ctrl-C does not end the user's browser.
        opener
            .arg(self.signpost(address)?.0)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        opener.spawn().map(drop).context("cannot start a browser; open the address yourself")
    }

    pub(super) fn open_window(&mut self, address: &str) -> Result<()> {
        if rustix::process::geteuid().is_root() {
            bail!(
                "as root, a browser runs only with its sandbox off; run this as an ordinary user, or use `--no-open`"
            );
        }
        let ((signpost, dir), log) = (self.signpost(address)?, tempfile::tempfile()?);
        let profile = format!("--user-data-dir={}", dir.join("profile").display());
        for program in CHROMIUMS {
            let mut browser = Command::new(program);
            browser
                .arg(format!("--app={signpost}"))
                .arg(&profile)
                .args(WINDOW_FLAGS)
                .kill_on_drop(true);
            match browser
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(log.try_clone()?)
                .spawn()
            {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                started => {
                    self.window =
                        Some((started.with_context(|| format!("cannot start {program}"))?, log));
                    return Ok(());
                }
            }
        }
        bail!(
            "`--window` needs Chromium, Chrome, Brave, Edge or Vivaldi on PATH; install one, or use a tab"
        )
    }

    /// Never returns if there is none.
    pub(super) async fn window_closed(&mut self) -> Result<()> {
        let Some((window, log)) = &mut self.window else { return std::future::pending().await };
        let (status, mut said) = (window.wait().await?, Vec::new());
        if status.success() {
            return Ok(());
        }
        log.rewind().and_then(|()| log.take(2000).read_to_end(&mut said))?;
        bail!("the browser ended with {status}:\n{}", String::from_utf8_lossy(&said).trim())
    }
}
