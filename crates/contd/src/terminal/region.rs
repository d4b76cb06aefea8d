//! Lines at the bottom of a terminal that are drawn again and again, and leave nothing behind.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use console::Term;

pub(super) const FRAME: Duration = Duration::from_millis(80);

pub(super) struct Region {
    term: Term,
    height: usize,
    started: Instant,
}

impl Region {
    pub(super) fn new(term: Term) -> Self {
        Self { term, height: 0, started: Instant::now() }
    }

    /// The most lines that can be drawn without scrolling.
    pub(super) fn room(&self) -> usize {
        usize::from(self.term.size().0).saturating_sub(1).max(3)
    }

    pub(super) fn spinner(&self) -> char {
        const FRAMES: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
        FRAMES[(self.started.elapsed().as_millis() / FRAME.as_millis()) as usize % FRAMES.len()]
    }

    /// One write that overwrites in place, so that nothing flickers.
    pub(super) fn draw(&mut self, lines: &[String]) -> io::Result<()> {
        let width = usize::from(self.term.size().1).saturating_sub(1).max(10);
        let mut frame = format!("\r{}", "\x1b[A".repeat(self.height));
        for line in lines {
            frame += &console::truncate_str(line, width, "…");
            frame += "\x1b[K\n";
        }
        frame += "\x1b[J";
        self.height = lines.len();
        self.term.write_all(frame.as_bytes())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.height > 0 {
            let _ = self.draw(&[]);
        }
    }
}
