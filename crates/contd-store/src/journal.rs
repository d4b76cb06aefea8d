//! A run's events and log frames, in one order that readers can resume at any point.

use std::time::SystemTime;

use contd_core::api::Output;
use contd_core::record::{Event, EventKind, Stream, Timestamp};
use rusqlite::{Connection, params};

use crate::{Result, RunKey, Store, codec};

/// One read returns about this much, so that a reader never pins the database for long.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_ENTRIES: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub enum Selection {
    /// Less the logs of services.
    Everything,
    Events,
    /// `service` counts from 1, and is 0 for the job itself. With no `attempt`, all of them.
    Log {
        job: u32,
        service: u32,
        attempt: Option<u32>,
        /// With none, both.
        stream: Option<Stream>,
    },
}

impl Selection {
    /// All of a job's own log.
    pub fn job(job: u32) -> Self {
        Self::Log { job, service: 0, attempt: None, stream: None }
    }

    /// A condition on the journal, and its parameters 3 to 5.
    pub(crate) fn filter(self) -> (String, Option<u32>, u32, Option<u32>) {
        match self {
            Self::Everything => {
                ("?3 IS NULL AND service = ?4 AND ?5 IS NULL".to_owned(), None, 0, None)
            }
            Self::Events => ("job IS ?3 AND service = ?4 AND ?5 IS NULL".to_owned(), None, 0, None),
            Self::Log { job, service, attempt, stream } => {
                let stream =
                    stream.map_or("stream".to_owned(), |stream| stream_code(stream).to_string());
                let filter = format!(
                    "job IS ?3 AND service = ?4 AND attempt = coalesce(?5, attempt) AND stream = {stream}"
                );
                (filter, Some(job), service, attempt)
            }
        }
    }
}

/// Where a reader stands in a journal. The default is its start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    after: i64,
    skip_lines: usize,
}

pub(crate) fn add_event(db: &Connection, key: RunKey, kind: EventKind) -> Result<()> {
    let event = Event { time: Timestamp(SystemTime::now()), run: key.number, kind };
    db.prepare_cached("INSERT INTO journal VALUES (NULL, ?, NULL, 0, 0, 0, 0, 0, ?)")?
        .execute(params![key.id, codec::encode(&event)?])?;
    Ok(())
}

pub(crate) fn stream_code(stream: Stream) -> u8 {
    match stream {
        Stream::Stdout => 1,
        Stream::Stderr => 2,
    }
}

impl Store {
    /// The next entries after `position`, which moves past them, and whether there may be more.
    /// `names` are the run's [`Store::job_names`], if the logs are to carry them.
    pub fn read_journal(
        &self,
        key: RunKey,
        selection: Selection,
        names: &[String],
        position: &mut Position,
    ) -> Result<(Vec<Output>, bool)> {
        let (filter, job, service, attempt) = selection.filter();
        self.read(|db| {
            let mut query = db.prepare_cached(&format!(
                "SELECT id, job, stream, size, payload FROM journal WHERE run = ?1 AND id > ?2 AND {filter} ORDER BY id"
            ))?;
            let mut rows = query.query(params![key.id, position.after, job, service, attempt])?;
            let (mut entries, mut total) = (Vec::new(), 0);
            while total < BATCH_BYTES && entries.len() < BATCH_ENTRIES {
                let Some(row) = rows.next()? else { return Ok((entries, false)) };
                position.after = row.get(0)?;
                let payload: Vec<u8> = row.get(4)?;
                let Some(job) = row.get::<_, Option<u32>>(1)? else {
                    entries.push(Output::Event(codec::decode(&payload)?));
                    continue;
                };
                let mut bytes = bytes::Bytes::from(codec::decode_frame(&payload, row.get::<_, u32>(3)? as usize)?);
                let skipped = memchr::memchr_iter(b'\n', &bytes).take(std::mem::take(&mut position.skip_lines)).last();
                bytes = bytes.slice(skipped.map_or(0, |end| end + 1)..);
                total += bytes.len();
                let is_stdout = row.get::<_, u8>(2)? == stream_code(Stream::Stdout);
                let stream = if is_stdout { Stream::Stdout } else { Stream::Stderr };
                entries.push(Output::Log { job: names.get(job as usize).cloned().unwrap_or_default(), stream, bytes });
            }
            Ok((entries, true))
        })
    }

    /// Where the last `lines` whole lines of a job's log start.
    pub fn log_tail(&self, key: RunKey, log: Selection, lines: usize) -> Result<Position> {
        let (filter, job, service, attempt) = log.filter();
        self.read(|db| {
            let mut query = db.prepare_cached(&format!("SELECT id, lines FROM journal WHERE run = ?1 AND id > ?2 AND {filter} ORDER BY id DESC"))?;
            let mut rows = query.query(params![key.id, 0, job, service, attempt])?;
            let mut seen = 0;
            while let Some(row) = rows.next()? {
                seen += row.get::<_, u32>(1)? as usize;
                if seen > lines {
                    return Ok(Position {
                        after: row.get::<_, i64>(0)? - 1,
                        skip_lines: seen - lines,
                    });
                }
            }
            Ok(Position::default())
        })
    }
}
