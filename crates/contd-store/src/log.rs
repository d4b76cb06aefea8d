//! Writes one job's log as frames of the journal, within a size limit.

use std::collections::VecDeque;

use bytesize::ByteSize;
use contd_core::record::Stream;
use contd_core::redact::RedactedBytes;
use rusqlite::params;
use tokio::task::JoinHandle;

use crate::journal::stream_code;
use crate::{Error, JobKey, Result, Store, codec};

const MAX_FRAME: u64 = 1 << 20;

/// Keeps the first and the last half of the limit. The last frame dropped between them becomes
/// a notice of how much is missing, so a reader who falls behind comes upon it too.
pub struct LogWriter {
    store: Store,
    place: Place,
    limit: u64,
    written: u64,
    /// The frames on their way to the disk, while the next are being prepared.
    pending: Option<JoinHandle<Result<Vec<Stored>>>>,
    /// The frames past the first half.
    tail: VecDeque<Stored>,
    dropped: u64,
    notice: Option<i64>,
}

/// The job, its attempt and its service.
type Place = (JobKey, u32, u32);

/// A frame's id and size.
type Stored = (i64, u64);

struct Frame {
    size: u32,
    lines: u32,
    payload: Vec<u8>,
}

impl Frame {
    fn new(bytes: &[u8]) -> Result<Self> {
        let lines = memchr::memchr_iter(b'\n', bytes).count() as u32;
        Ok(Self { size: bytes.len() as u32, lines, payload: codec::encode_frame(bytes)? })
    }
}

fn insert(
    db: &rusqlite::Connection,
    (key, attempt, service): Place,
    frames: Vec<(Stream, Frame)>,
) -> Result<Vec<Stored>> {
    let mut statement =
        db.prepare_cached("INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    let insert = |(stream, Frame { size, lines, payload })| {
        Ok((
            statement.insert(params![
                key.run.id,
                key.job,
                stream_code(stream),
                size,
                lines,
                attempt,
                service,
                payload
            ])?,
            u64::from(size),
        ))
    };
    frames.into_iter().map(insert).collect()
}

impl Store {
    /// `service` counts from 1, and is 0 for the job itself.
    pub fn log_writer(&self, job: JobKey, attempt: u32, service: u32, limit: u64) -> LogWriter {
        let (store, tail) = (self.clone(), VecDeque::new());
        LogWriter {
            store,
            place: (job, attempt, service),
            limit,
            written: 0,
            pending: None,
            tail,
            dropped: 0,
            notice: None,
        }
    }
}

impl LogWriter {
    /// Returns once all that was appended before is on disk.
    pub async fn append(&mut self, pieces: Vec<(Stream, RedactedBytes)>) -> Result<()> {
        if pieces.iter().all(|(_, bytes)| bytes.is_empty()) {
            return Ok(());
        }
        self.flush().await?;
        let (store, place) = (self.store.clone(), self.place);
        let frame_size = (self.limit / 16).clamp(1024, MAX_FRAME) as usize;
        self.pending = Some(tokio::task::spawn_blocking(move || {
            let chunks = pieces
                .iter()
                .flat_map(|(stream, bytes)| bytes.chunks(frame_size).map(|chunk| (*stream, chunk)));
            let frames = chunks
                .map(|(stream, chunk)| Ok((stream, Frame::new(chunk)?)))
                .collect::<Result<_>>()?;
            store.write_to(place.0.run, move |db| insert(db, place, frames)).wait()
        }));
        Ok(())
    }

    /// Returns once everything is on disk.
    pub async fn flush(&mut self) -> Result<()> {
        let Some(commit) = self.pending.take() else { return Ok(()) };
        for (id, size) in commit.await.map_err(|error| Error::NotCommitted(error.to_string()))?? {
            self.written += size;
            if self.written > self.limit / 2 {
                self.tail.push_back((id, size));
            }
        }
        let mut cut = Vec::new();
        while self.written - self.dropped > self.limit
            && let Some((id, size)) = self.tail.pop_front()
        {
            self.dropped += size;
            cut.push(id);
        }
        let Some(notice) = cut.pop() else { return Ok(()) };
        cut.extend(self.notice.replace(notice));
        let text = format!(
            "\n[contd: {} left out here, as the log is over {}; `limits.log` in config.toml raises that]\n",
            ByteSize(self.dropped),
            ByteSize(self.limit),
        );
        let Frame { size, lines, payload } = Frame::new(text.as_bytes())?;
        let cutting = self.store.write(move |db| {
            for id in cut {
                db.prepare_cached("DELETE FROM journal WHERE id = ?")?.execute([id])?;
            }
            db.prepare_cached("UPDATE journal SET size = ?, lines = ?, payload = ? WHERE id = ?")?
                .execute(params![size, lines, payload, notice])?;
            Ok(())
        });
        cutting.await
    }
}
