//! An index from logical path to content. A path from the model is only ever a key, so there is
//! nothing to traverse and nothing to copy. Text leaves here redacted, and other bytes not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::{Arc, Mutex, OnceLock};

use contd_core::inspect::{File, Withheld};
use contd_core::redact::{Redacted, Redactor};
use contd_core::tree::{Contents, Node, Tree};
use contd_core::{Digest, lock};
use serde::Serialize;

use crate::diff::{self, Change};
use crate::withheld::why_withheld;

/// A file is redacted whole, so that no page of it starts in the middle of a secret.
const MAX_FILE: u64 = 32 << 20;

pub struct Workspace {
    pub(crate) redactor: Redactor,
    entries: BTreeMap<String, Entry>,
    /// What to tell the model of, to start from.
    landmarks: BTreeSet<String>,
    pub withheld: Vec<Withheld>,
    /// The file that was read last, as its next page is likely to be asked for.
    last_read: Mutex<Option<(String, Arc<Redacted>)>>,
}

pub(crate) enum Entry {
    Stored {
        contents: Arc<dyn Contents>,
        digest: Digest,
        size: u64,
    },
    Text(String),
    /// Worked out when it is first wanted.
    Diff(Vec<Change>, OnceLock<String>),
}

/// One line of the manifest.
#[derive(Serialize)]
struct Listed<'a> {
    path: &'a str,
    /// Both are `None` for a diff that was never read.
    size: Option<u64>,
    sha256: Option<String>,
}

impl Workspace {
    pub fn new(redactor: Redactor) -> Self {
        let (entries, landmarks, withheld, last_read) = Default::default();
        Self { redactor, entries, landmarks, withheld, last_read }
    }

    /// Adds the files of `tree` under `dir`, less those that are withheld.
    pub fn add_tree(&mut self, dir: &str, tree: &Tree, contents: &Arc<dyn Contents>) {
        let mut added = Vec::with_capacity(tree.entries().len());
        for (path, node) in tree.entries() {
            let reason = why_withheld(path.as_bytes());
            let logical = || [dir, "/", &String::from_utf8_lossy(path.as_bytes())].concat();
            match (node, reason) {
                (Node::File { digest, size, .. }, None) => {
                    added.push((
                        logical(),
                        Entry::Stored { contents: contents.clone(), digest: *digest, size: *size },
                    ));
                }
                (Node::Dir { .. }, None) => {}
                // A directory that is withheld stands for all in it.
                _ if path.ancestors().next_back().and_then(why_withheld).is_some() => {}
                _ => self.withheld.push(Withheld {
                    path: logical(),
                    reason: reason.unwrap_or("a link").to_owned(),
                }),
            }
        }
        self.landmarks.extend((!added.is_empty()).then(|| format!("{dir}/")));
        self.entries.extend(added);
    }

    pub fn add_text(&mut self, path: String, text: String) {
        self.landmarks.extend((!text.is_empty()).then(|| path.clone()));
        self.entries.insert(path, Entry::Text(text));
    }

    pub fn add_diff(&mut self, path: String, mut changes: Vec<Change>) {
        changes.retain(|change| why_withheld(change.path.as_bytes()).is_none());
        self.landmarks.insert(path.clone());
        self.entries.insert(path, Entry::Diff(changes, OnceLock::new()));
    }

    /// `about` as JSON, with every path's size and checksum, and what was withheld.
    pub fn manifest(&self, about: &impl Serialize) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct Manifest<'a, T> {
            #[serde(flatten)]
            about: T,
            withheld: Vec<Withheld>,
            files: Vec<Listed<'a>>,
        }
        // One pass over all names tells whether any holds a secret, which is rare.
        let names = self.entries.keys().flat_map(|path| [path, "\n"]).collect::<String>();
        let redacted: Option<Vec<_>> = (*self.redactor.text(&names) != *names)
            .then(|| self.entries.keys().map(|path| self.redactor.text(path)).collect());
        let listed = self.entries.iter().enumerate().map(|(index, (path, entry))| {
            let path: &str = redacted.as_ref().map_or(path, |paths| &paths[index]);
            let measured = match entry {
                Entry::Stored { digest, size, .. } => Some((*size, *digest)),
                Entry::Text(text) => Some((text.len() as u64, Digest::of(text))),
                Entry::Diff(_, made) => {
                    made.get().map(|text| (text.len() as u64, Digest::of(text)))
                }
            };
            Listed {
                path,
                size: measured.map(|(size, _)| size),
                sha256: measured.map(|(_, digest)| digest.hex()),
            }
        });
        let withheld = self.withheld.iter().map(|file| Withheld {
            path: self.redactor.text(&file.path).to_string(),
            ..file.clone()
        });
        serde_json::to_string(&Manifest {
            about,
            withheld: withheld.collect(),
            files: listed.collect(),
        })
    }

    /// It blocks.
    pub fn files(&self) -> Vec<File> {
        let size = |entry: &Entry| match entry {
            Entry::Stored { size, .. } => *size,
            entry => self.with_raw(entry, &mut Vec::new(), |text| text.len() as u64).unwrap_or(0),
        };
        self.entries
            .iter()
            .map(|(path, entry)| File {
                path: self.redactor.text(path).to_string(),
                size: size(entry),
            })
            .collect()
    }

    pub(crate) fn overview(&self) -> Redacted {
        const MOST: usize = 60;
        let mut lines: Vec<_> =
            self.landmarks.iter().rev().take(MOST).map(String::as_str).collect();
        lines.extend((self.landmarks.len() > MOST).then_some("and more, which list_paths shows"));
        self.redactor.text(&if lines.is_empty() { "nothing".to_owned() } else { lines.join("\n") })
    }

    /// The file at `path`, or every file below it. `path` has no trailing slash.
    pub(crate) fn at_or_below(&self, path: &str) -> impl Iterator<Item = (&String, &Entry)> {
        // `0` is the byte after `/`.
        let below = (Bound::Included(format!("{path}/")), Bound::Excluded(format!("{path}0")));
        self.entries.get_key_value(path).into_iter().chain(self.entries.range(below))
    }

    /// The error is for the model.
    pub(crate) fn read(&self, path: &str) -> Result<Arc<Redacted>, &'static str> {
        if let Some((_, text)) = lock(&self.last_read).as_ref().filter(|(last, _)| last == path) {
            return Ok(text.clone());
        }
        let entry = self.entries.get(path).ok_or_else(|| match self.at_or_below(path).next() {
            Some(_) => "that is a directory; use list_paths",
            None => "there is no such file; list_paths shows what there is",
        })?;
        let text = Arc::new(self.with_raw(entry, &mut Vec::new(), |bytes| self.redact(bytes))??);
        *lock(&self.last_read) = Some((path.to_owned(), text.clone()));
        Ok(text)
    }

    pub(crate) fn redact(&self, bytes: &[u8]) -> Result<Redacted, &'static str> {
        as_text(bytes).map(|text| self.redactor.lines(text)).ok_or("that is not UTF-8 text")
    }

    /// Gives `look` the entry's bytes as they are stored, which it must not pass on.
    pub(crate) fn with_raw<T>(
        &self,
        entry: &Entry,
        buffer: &mut Vec<u8>,
        look: impl FnOnce(&[u8]) -> T,
    ) -> Result<T, &'static str> {
        Ok(look(match entry {
            Entry::Text(text) => text.as_bytes(),
            Entry::Diff(changes, made) => {
                made.get_or_init(|| diff::unified(changes, &self.redactor)).as_bytes()
            }
            Entry::Stored { size: MAX_FILE.., .. } => return Err("that file is over 32 MiB"),
            Entry::Stored { contents, digest, size } => {
                contents
                    .open(digest, *size)
                    .and_then(|content| content.read_into(buffer, *size))
                    .map_err(|_| "contd's copy of that file is gone")?;
                buffer
            }
        }))
    }
}

pub(crate) fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|_| memchr::memchr(0, bytes).is_none())
}
