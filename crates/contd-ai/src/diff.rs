//! Changes as a unified diff. Both sides are redacted whole first, as a hunk may show only the
//! middle of a key.

use std::sync::Arc;
use std::time::{Duration, Instant};

use contd_core::Digest;
use contd_core::redact::Redactor;
use contd_core::tree::{Contents, Node, Tree, TreePath};

use crate::workspace::as_text;

const MAX_SIDE: u64 = 2 << 20;
const MAX_DIFF: usize = 32 << 20;
/// After this, differences are found less finely.
const TIME_TO_COMPARE: Duration = Duration::from_secs(5);

pub struct Change {
    pub path: TreePath,
    /// `None` where there is no file.
    pub old: Option<Side>,
    pub new: Option<Side>,
}

pub enum Side {
    Stored {
        contents: Arc<dyn Contents>,
        digest: Digest,
        size: u64,
    },
    /// `None` if it was too large to keep.
    Bytes(Option<Vec<u8>>),
}

impl Side {
    pub const MAX_SIZE: u64 = MAX_SIDE;

    /// `None` unless a regular file is at `path`.
    pub fn of(tree: &Tree, path: &TreePath, contents: &Arc<dyn Contents>) -> Option<Self> {
        let &Node::File { digest, size, .. } = tree.get(path.as_bytes())? else { return None };
        Some(Self::Stored { contents: contents.clone(), digest, size })
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        match self {
            Self::Bytes(bytes) => bytes.clone(),
            Self::Stored { size: MAX_SIDE.., .. } => None,
            Self::Stored { contents, digest, size } => {
                let mut bytes = Vec::new();
                contents
                    .open(digest, *size)
                    .and_then(|content| content.read_into(&mut bytes, *size))
                    .ok()
                    .map(|()| bytes)
            }
        }
    }
}

pub(crate) fn unified(changes: &[Change], redactor: &Redactor) -> String {
    let (mut patch, deadline) = (String::new(), Instant::now() + TIME_TO_COMPARE);
    for (index, Change { path, old, new }) in changes.iter().enumerate() {
        if patch.len() > MAX_DIFF {
            return patch
                + &format!("The diff is cut here; {} more files differ.\n", changes.len() - index);
        }
        let sides = [old, new].map(|side| side.as_ref().map_or(Some(Vec::new()), Side::bytes));
        if sides[0].is_some() && sides[0] == sides[1] && old.is_some() == new.is_some() {
            continue;
        }
        let name = |side: &Option<Side>, prefix| {
            side.as_ref().map_or("/dev/null".to_owned(), |_| format!("{prefix}/{path}"))
        };
        let (from, to) = (name(old, "a"), name(new, "b"));
        patch += &format!("diff --git a/{path} b/{path}\n");
        // Git may have converted the line endings of one side.
        let text = |side: &Option<Vec<u8>>| {
            Some(redactor.text(as_text(side.as_ref()?)?).replace("\r\n", "\n"))
        };
        patch += &match sides.each_ref().map(text) {
            [Some(old), Some(new)] => {
                let diff = similar::TextDiff::configure().deadline(deadline).diff_lines(&old, &new);
                format!("--- {from}\n+++ {to}\n{}", diff.unified_diff())
            }
            _ => format!("Binary or very large files {from} and {to} differ\n"),
        };
    }
    if patch.is_empty() {
        patch += "No file's contents differ. Modes, links and submodules are not compared, nor is a workspace outside Git.\n";
    }
    patch
}
