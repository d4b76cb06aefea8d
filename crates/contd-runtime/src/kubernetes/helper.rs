//! The daemon's end of `scripts/control.sh`. What comes back is not trusted, and is bounded.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes};
use contd_core::record::Stream;

use super::exec::{Ear, Heard, Mouth};

/// For one step of a request, such as listing a large tree.
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_REPLY: usize = 256 << 20;
const CHUNK: usize = 64 << 10;

pub(super) struct Helper {
    mouth: Mouth,
    ear: Ear,
    unread: Bytes,
    /// A request was given up half-way, so the next would be misread.
    is_mid_request: bool,
}

/// As one word of a shell's.
pub(super) fn quoted(text: impl AsRef<[u8]>) -> Vec<u8> {
    let parts: Vec<_> = text.as_ref().split(|&byte| byte == b'\'').collect();
    [&b"'"[..], &parts.join(&br"'\''"[..]), b"'"].concat()
}

/// `program` as a request whose status and output are the reply.
pub(super) fn replying(program: &[u8]) -> Vec<u8> {
    [b"work() {\n", program, b"\n}; reply work"].concat()
}

impl Helper {
    pub(super) fn new((mouth, ear): (Mouth, Ear)) -> Self {
        Self { mouth, ear, unread: Bytes::new(), is_mid_request: false }
    }

    /// Returns what `program` printed.
    pub(super) async fn run(&mut self, program: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        self.begin(&replying(program.as_ref())).await?;
        self.reply().await
    }

    /// Any input follows with [`Self::write`], and any bare output with [`Self::read`]. [`Self::reply`] ends it.
    pub(super) async fn begin(&mut self, request: &[u8]) -> Result<()> {
        ensure!(
            !std::mem::replace(&mut self.is_mid_request, true),
            "the connection to its Pod was interrupted"
        );
        self.write(&[format!("{}\n", request.len()).as_bytes(), request].concat()).await
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        for chunk in bytes.chunks(CHUNK) {
            tokio::time::timeout(PATIENCE, self.mouth.write(chunk))
                .await
                .context("its Pod takes no more")??;
        }
        Ok(())
    }

    /// At least one byte, and at most `most`.
    pub(super) async fn read(&mut self, most: usize) -> Result<Bytes> {
        while self.unread.is_empty() {
            match tokio::time::timeout(PATIENCE, self.ear.next())
                .await
                .context("its Pod does not answer")??
            {
                Heard::Output(Stream::Stdout, bytes) => self.unread = bytes,
                Heard::Output(Stream::Stderr, _) => {}
                Heard::Exited(code) => bail!(
                    "the helper in its Pod ended with {code}; `kubernetes.helper_image` must be a static BusyBox"
                ),
            }
        }
        Ok(self.unread.split_to(most.min(self.unread.len())))
    }

    pub(super) async fn reply(&mut self) -> Result<Vec<u8>> {
        let (mut header, mut body) = (String::new(), Vec::new());
        while !header.ends_with('\n') && header.len() < 32 {
            header.push(self.read(1).await?.get_u8().into());
        }
        let parsed = header
            .trim_end()
            .split_once(' ')
            .and_then(|(status, size)| Some((status, size.parse().ok()?)));
        let (status, size) = parsed
            .filter(|&(_, size)| size <= MAX_REPLY)
            .context("its Pod answered out of turn")?;
        while body.len() < size {
            body.extend(self.read(size - body.len()).await?);
        }
        self.is_mid_request = false;
        ensure!(
            status == "0",
            "in its Pod: {}",
            String::from_utf8_lossy(&body[..size.min(500)]).trim()
        );
        Ok(body)
    }
}
