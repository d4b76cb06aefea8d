//! The files that a job starts with: the snapshot, and the artifacts of its dependencies.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use contd_core::Digest;
use contd_core::record::Artifact;
use contd_core::tree::{Content, Contents, Node, Tree, TreePath};
use contd_runtime::Files;
use contd_source::Snapshot;
use contd_store::Store;

use crate::dispatcher::RunContext;
use crate::{blocking, export};

/// A job's artifacts, as its dependents get them.
pub(crate) struct Kept {
    all: Tree,
    /// Those made in `/workspace`, which are laid there again.
    in_workspace: Tree,
}

impl Kept {
    pub(super) fn new(artifacts: &[Artifact]) -> Self {
        let in_workspace = export::tree_of(artifacts.iter().filter(|artifact| !artifact.in_output));
        Self { all: export::tree_of(artifacts), in_workspace }
    }
}

pub(super) async fn files(run: &Arc<RunContext>, job: usize, snapshot: &Arc<Snapshot>) -> Files {
    let plain = Files {
        workspace: snapshot.tree.clone(),
        artifacts: Arc::default(),
        contents: snapshot.clone(),
    };
    if run.kept.iter().all(|kept| kept.get().is_none()) {
        return plain;
    }
    let (run, snapshot) = (run.clone(), snapshot.clone());
    blocking(move || with_artifacts(&run, job, &snapshot)).await.unwrap_or(plain)
}

fn with_artifacts(run: &RunContext, job: usize, snapshot: &Arc<Snapshot>) -> Option<Files> {
    let dependencies = run.pipeline.graph.dependencies(job).into_iter();
    let makers: Vec<_> =
        dependencies.filter_map(|maker| Some((maker, run.kept[maker].get()?))).collect();
    makers.first()?;
    warn_of_conflicts(run, &makers);

    let (mut entries, mut stored) = (Vec::new(), HashSet::new());
    for (maker, kept) in &makers {
        let maker = &run.pipeline.jobs[*maker];
        let dir = TreePath::new(format!("{}/{}", maker.stage, maker.name))
            .expect("names are checked when parsed");
        for (path, node) in kept.all.entries() {
            entries.push((dir.join(path), node.clone()));
            if let Node::File { digest, .. } = node {
                stored.insert(*digest);
            }
        }
    }
    Some(Files {
        workspace: Arc::new(
            snapshot.tree.overlaid(makers.iter().map(|(_, kept)| &kept.in_workspace)),
        ),
        artifacts: Arc::new(Tree::new(entries)),
        contents: Arc::new(Either {
            snapshot: snapshot.clone(),
            store: run.daemon.store.clone(),
            stored,
        }),
    })
}

/// Warns once for each pair of jobs that made the same path differently, in no set order.
fn warn_of_conflicts(run: &RunContext, makers: &[(usize, &Kept)]) {
    let mut latest: HashMap<&TreePath, (usize, &Node)> = HashMap::new();
    let mut compared = HashSet::new();
    for &(maker, kept) in makers {
        for (path, node) in kept.in_workspace.entries() {
            let Some((earlier, other)) = latest.insert(path, (maker, node)) else { continue };
            let differs = node != other && !(node.is_dir() && other.is_dir());
            if differs
                && compared.insert((earlier, maker))
                && !run.pipeline.graph.dependencies(maker).contains(&earlier)
            {
                let [earlier, later] = [earlier, maker].map(|job| &run.pipeline.jobs[job].name);
                run.warn(&format!(
                    "jobs `{earlier}` and `{later}` both made {path}, with different contents; /workspace gets \
                     that of `{later}`, and /artifacts has both"
                ));
            }
        }
    }
}

struct Either {
    snapshot: Arc<Snapshot>,
    store: Store,
    stored: HashSet<Digest>,
}

impl Contents for Either {
    fn open(&self, digest: &Digest, size: u64) -> io::Result<Content> {
        let holder: &dyn Contents =
            if self.stored.contains(digest) { &self.store } else { &*self.snapshot };
        holder.open(digest, size)
    }
}
