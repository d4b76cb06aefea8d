//! Every log line behind its job's name, for a pipe or a file.

use std::collections::HashMap;

use anyhow::Result;
use console::measure_text_width;
use contd_core::api::Output;
use contd_core::record::{Event, EventKind, Run, Stream};

use super::follow::View;

const MAX_NAME_WIDTH: usize = 24;
/// A longer line is printed before it ends, and another job's line may then cut it.
const MAX_HELD: usize = 1 << 20;

type Source = (String, Stream);

pub(super) struct Lines {
    name_width: usize,
    /// The start of each source's next line, and whether a frame has passed since it came.
    held: HashMap<Source, (Vec<u8>, bool)>,
    /// Whose line was printed without its end.
    open: Option<Source>,
    out: Vec<u8>,
}

impl Lines {
    pub(super) fn new(run: &Run) -> Self {
        let name_width = run
            .jobs
            .iter()
            .map(|job| measure_text_width(&job.name))
            .max()
            .unwrap_or(0)
            .min(MAX_NAME_WIDTH);
        Self { name_width, held: HashMap::new(), open: None, out: Vec::new() }
    }

    fn write(&mut self, source: &Source, mut bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let prefix = format!("{} | ", super::pad(&source.0, self.name_width));
        let mut is_open = self.open.as_ref() == Some(source);
        if !is_open {
            self.close_line();
        }
        while !bytes.is_empty() {
            let (line, rest) =
                bytes.split_at(memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1));
            if !is_open {
                self.out.extend_from_slice(prefix.as_bytes());
            }
            self.out.extend_from_slice(line);
            (is_open, bytes) = (!line.ends_with(b"\n"), rest);
        }
        self.open = is_open.then(|| source.clone());
    }

    fn close_line(&mut self) {
        self.out.extend(self.open.take().map(|_| b'\n'));
    }

    fn release(&mut self, mut is_due: impl FnMut(&Source, &mut bool) -> bool) {
        let due: Vec<_> =
            self.held.extract_if(|source, (_, has_waited)| is_due(source, has_waited)).collect();
        due.iter().for_each(|(source, (bytes, _))| self.write(source, bytes));
    }

    fn flush(&mut self) -> Result<()> {
        super::print(&self.out).map(|()| self.out.clear())
    }
}

impl View for Lines {
    fn show(&mut self, output: Output) -> Result<()> {
        match output {
            Output::Log { job, stream, bytes } => {
                let source = (job, stream);
                let (mut held, mut has_waited) = self.held.remove(&source).unwrap_or_default();
                let is_too_long = held.len() + bytes.len() > MAX_HELD;
                let whole = memchr::memrchr(b'\n', &bytes)
                    .map(|last| last + 1)
                    .or(is_too_long.then_some(bytes.len()));
                if let Some(whole) = whole {
                    self.write(&source, &std::mem::take(&mut held));
                    self.write(&source, &bytes[..whole]);
                    has_waited = false;
                }
                held.extend_from_slice(&bytes[whole.unwrap_or(0)..]);
                self.held.insert(source, (held, has_waited));
            }
            Output::Event(Event { kind: EventKind::JobFinished { job, .. }, .. }) => {
                self.release(|source, _| source.0 == job)
            }
            _ => {}
        }
        self.flush()
    }

    /// A prompt has no line end, and must show all the same.
    fn tick(&mut self) -> Result<()> {
        self.release(|_, has_waited| std::mem::replace(has_waited, true));
        self.flush()
    }

    fn finish(&mut self) -> Result<()> {
        self.release(|_, _| true);
        self.close_line();
        self.flush()
    }
}
