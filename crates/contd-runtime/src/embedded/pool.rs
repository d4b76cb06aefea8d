//! Job directories that are kept between jobs, each with a container started ahead.
//!
//! A container is never used twice. After a job, its directory is reset and a fresh container
//! like the last is launched in the background, so that the next job has only to be given its
//! files and its command. Launching is most of a short job's cost, so it is put off while enough
//! containers are ready and the cores may have better things to do.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result};

use tokio::sync::oneshot;

use super::container::{Blueprint, Container};
use super::job_dir::{JobDir, Scratch};
use crate::{Spec, blocking, lock};

/// The most idle directories of one group, and of all groups.
const GROUP_SIZE: usize = 12;
const POOL_SIZE: usize = 32;
/// The most that idle directories hold, beside the one used last.
const POOL_BYTES: u64 = 8 << 30;
/// A larger tree is copied only as often as jobs really run side by side.
const SMALL_TREE_ENTRIES: usize = 1000;
const SMALL_TREE_BYTES: u64 = 16 << 20;

/// How many containers are kept ready or on their way while jobs are asking for them.
const LEAD: usize = 2;
/// How long any other launch is put off.
const LULL: Duration = Duration::from_millis(100);

/// A workspace, a source and a user: the jobs whose directories are nearly the same.
type Key = (PathBuf, String, String);

pub(super) struct Pool {
    scratch: Arc<Scratch>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Least recently used first.
    idle: Vec<Slot>,
    busy: HashMap<Key, Busy>,
    is_closed: bool,
}

#[derive(Default)]
struct Busy {
    leased: usize,
    recycling: usize,
    /// Of those, the ones whose launch is put off.
    put_off: VecDeque<PutOff>,
    waiters: VecDeque<oneshot::Sender<Slot>>,
}

/// Sending the blueprint starts the launch. Dropping it calls the launch off, and frees the image.
struct PutOff {
    blueprint: Arc<Blueprint>,
    start: oneshot::Sender<Arc<Blueprint>>,
}

struct Slot {
    key: Key,
    bytes: u64,
    spare: Option<Box<Container>>,
    dir: Arc<JobDir>,
}

enum Claim {
    Idle(Slot),
    Soon(oneshot::Receiver<Slot>),
    New,
}

impl Pool {
    pub(super) fn new(scratch: Arc<Scratch>) -> Self {
        Self { scratch, state: Mutex::default() }
    }

    pub(super) async fn lease(
        self: &Arc<Self>,
        spec: &Spec<'_>,
        blueprint: &Arc<Blueprint>,
    ) -> Result<Lease> {
        let key = (
            spec.workspace.to_owned(),
            spec.source.to_owned(),
            blueprint.launch.setup.user.clone(),
        );
        let tree = spec.snapshot;
        let is_small =
            tree.entries().len() <= SMALL_TREE_ENTRIES && tree.size() <= SMALL_TREE_BYTES;
        let (dir, spare) = loop {
            let claim = {
                let mut state = lock(&self.state);
                let may_grow = state.may_grow(&key, is_small);
                let claim = state.claim(&key, blueprint, may_grow);
                // Until the group is full it grows instead, so that the next run finds more ready.
                if !may_grow {
                    state.keep_lead(&key);
                }
                claim
            };
            let slot = match claim {
                Claim::Idle(slot) => Some(slot),
                Claim::Soon(slot) => slot.await.ok(),
                Claim::New => {
                    let dir = JobDir::new(self.scratch.reserve())
                        .context("cannot create the job's directory")?;
                    break (Arc::new(dir), None);
                }
            };
            // The user may have deleted the cache.
            if let Some(Slot { dir, spare, .. }) = slot.filter(|slot| slot.dir.path.exists()) {
                break (
                    dir,
                    spare.filter(|spare| spare.blueprint == *blueprint && spare.is_alive()),
                );
            }
        };
        lock(&self.state).busy.entry(key.clone()).or_default().leased += 1;
        let mut lease =
            Lease { pool: self.clone(), key, dir, container: spare.map(|spare| *spare) };
        if lease.container.is_none() {
            lease.container =
                Some(Container::launch(blueprint.clone(), &self.scratch, &lease.dir.path).await?);
        }
        Ok(lease)
    }

    pub(super) fn drop_spares(&self) {
        let mut state = lock(&self.state);
        state.idle.iter_mut().for_each(|slot| slot.spare = None);
        state.busy.values_mut().for_each(|busy| busy.put_off.clear());
    }

    /// Gives up the idle directories too.
    pub(super) fn empty(&self) {
        self.drop_spares();
        lock(&self.state).idle.clear();
    }

    pub(super) fn close(&self) {
        self.drop_spares();
        let mut state = lock(&self.state);
        state.is_closed = true;
        state.idle.clear();
    }

    async fn recycle(
        self: Arc<Self>,
        key: Key,
        dir: Arc<JobDir>,
        planned: Weak<Blueprint>,
        needed: oneshot::Receiver<Arc<Blueprint>>,
    ) {
        let resetting = dir.clone();
        let launch = async {
            let blueprint = tokio::time::timeout(LULL, needed)
                .await
                .map_or_else(|_| planned.upgrade(), Result::ok)?;
            Container::launch(blueprint, &self.scratch, &dir.path).await.ok().map(Box::new)
        };
        let (reset, spare) =
            tokio::join!(blocking(move || lock(&resetting.mirrors).reset()), launch);
        lock(&self.state)
            .put_back(&key, reset.ok().map(|bytes| Slot { key: key.clone(), bytes, spare, dir }));
    }
}

impl State {
    fn claim(&mut self, key: &Key, blueprint: &Arc<Blueprint>, may_grow: bool) -> Claim {
        let busy = self.busy.entry(key.clone()).or_default();
        busy.waiters.retain(|waiter| !waiter.is_closed());
        let group: Vec<_> =
            (0..self.idle.len()).filter(|&index| self.idle[index].key == *key).collect();

        let spare = |index: usize| self.idle[index].spare.as_ref();
        // Another image's spare is given up last.
        let chosen = group
            .iter()
            .rfind(|&&index| spare(index).is_some_and(|spare| spare.blueprint == *blueprint));
        let chosen = chosen.or(group.iter().find(|&&index| spare(index).is_none()));
        match chosen.or(group.first().filter(|_| !may_grow)) {
            Some(&index) => Claim::Idle(self.idle.remove(index)),
            None if may_grow || busy.waiters.len() >= busy.recycling => Claim::New,
            None => {
                let (sender, receiver) = oneshot::channel();
                busy.waiters.push_back(sender);
                Claim::Soon(receiver)
            }
        }
    }

    fn ready(&self, key: &Key) -> usize {
        self.idle.iter().filter(|slot| slot.key == *key).count()
    }

    fn may_grow(&self, key: &Key, is_small: bool) -> bool {
        let busy = self.busy.get(key).map_or(0, |busy| busy.leased + busy.recycling);
        is_small && self.ready(key) + busy < GROUP_SIZE
    }

    fn keep_lead(&mut self, key: &Key) {
        let ready = self.ready(key);
        let busy = self.busy.entry(key.clone()).or_default();
        busy.put_off.retain(|launch| !launch.start.is_closed());
        let coming = busy.recycling - busy.put_off.len();
        let lacking = (LEAD + busy.waiters.len()).saturating_sub(ready + coming);
        for PutOff { blueprint, start } in busy.put_off.drain(..lacking.min(busy.put_off.len())) {
            let _ = start.send(blueprint);
        }
    }

    /// Without a slot, one waiter is woken to claim again.
    fn put_back(&mut self, key: &Key, slot: Option<Slot>) {
        let busy = self.busy.entry(key.clone()).or_default();
        busy.recycling -= 1;
        busy.waiters.retain(|waiter| !waiter.is_closed());
        let unclaimed = match (busy.waiters.pop_front(), slot) {
            (Some(waiter), Some(slot)) => waiter.send(slot).err(),
            (_, slot) => slot,
        };
        if busy.leased + busy.recycling == 0 {
            self.busy.remove(key);
        }
        self.idle.extend(unclaimed.filter(|_| !self.is_closed));
        let mut group = (0..self.idle.len()).filter(|&index| self.idle[index].key == *key);
        if let Some(oldest) =
            group.nth_back(GROUP_SIZE).or((self.idle.len() > POOL_SIZE).then_some(0))
        {
            self.idle.remove(oldest);
        }
        while self.idle.iter().rev().skip(1).map(|slot| slot.bytes).sum::<u64>() > POOL_BYTES {
            self.idle.remove(0);
        }
    }
}

/// A directory and a container for one job.
pub(super) struct Lease {
    pool: Arc<Pool>,
    key: Key,
    pub dir: Arc<JobDir>,
    /// `None` only while it is being launched.
    container: Option<Container>,
}

impl Lease {
    pub(super) fn container(&mut self) -> &mut Container {
        self.container.as_mut().expect("a lease is handed out with its container")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let container = self.container.take();
        // A directory is given up if a process, or a fill that was abandoned, may still write to it.
        let is_quiet = !container.as_ref().is_some_and(|container| container.channel.is_busy)
            && Arc::strong_count(&self.dir) == 1;
        let mut state = lock(&self.pool.state);
        let busy = state.busy.entry(self.key.clone()).or_default();
        busy.leased -= 1;
        if is_quiet {
            busy.recycling += 1;
            let (start, needed) = oneshot::channel();
            let blueprint = container.map(|container| container.blueprint);
            let planned = blueprint.as_ref().map_or_else(Weak::new, Arc::downgrade);
            busy.put_off.extend(blueprint.map(|blueprint| PutOff { blueprint, start }));
            self.pool.scratch.in_background(self.pool.clone().recycle(
                self.key.clone(),
                self.dir.clone(),
                planned,
                needed,
            ));
        }
    }
}
