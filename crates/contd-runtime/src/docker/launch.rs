//! Launching a container, which is nearly all that a short job costs here. So when a job has
//! ended, a fresh *spare* like its container is launched for the next. None runs two jobs.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use contd_core::pipeline::{Network, Profile};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::config::Plan;
use super::container::{Agent, Container};
use super::engine::Engine;
use super::objects::Keeper;
use crate::init::{Identity, Setup};
use crate::lock;

const MAX_SPARES: usize = 3;
/// Short, as a spare shows in `docker ps` and keeps its image from being removed.
const SPARE_LIFE: Duration = Duration::from_secs(120);
const LONGEST_RETIREMENT: Duration = Duration::from_secs(3);

/// All that a container is made from.
#[derive(Clone)]
pub(super) struct Recipe {
    pub engine: Arc<Engine>,
    pub plan: Plan,
    pub setup: Setup,
}

impl Recipe {
    fn is_like(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.engine, &other.engine)
            && (&self.plan, &self.setup) == (&other.plan, &other.setup)
    }

    /// Nothing waits around that needed a permission, or that belongs to one job.
    fn may_have_a_spare(&self) -> bool {
        let Plan { confinement, cache, socket, joins, .. } = &self.plan;
        confinement.profile != Profile::Privileged
            && confinement.network != Network::Host
            && (cache, socket, joins) == (&None, &None, &None)
    }
}

/// In a task of its own: a request that is dropped half-way may still take effect, and do so
/// after its container was found missing and forgotten.
type Launch = oneshot::Receiver<Result<(Container, Identity)>>;

pub(super) struct Launcher {
    pub keeper: Keeper,
    /// By the engine's socket.
    agents: tokio::sync::Mutex<HashMap<PathBuf, Agent>>,
    under_way: watch::Sender<usize>,
    /// Oldest first, each with its end.
    spares: Mutex<Vec<(Recipe, Instant, Launch)>>,
}

impl Launcher {
    pub(super) fn new(keeper: Keeper) -> Arc<Self> {
        let (agents, under_way, spares) = Default::default();
        Arc::new(Self { keeper, agents, under_way, spares })
    }

    pub(super) async fn launch(self: &Arc<Self>, recipe: &Recipe) -> Result<(Container, Identity)> {
        let spare = lock(&self.spares).extract_if(.., |(other, ..)| other.is_like(recipe)).next();
        if let Some((.., launch)) = spare
            && let Ok((container, identity)) = launch.await?
            && container.link.is_alive()
        {
            return Ok((container, identity));
        }
        self.start(recipe.clone()).await?
    }

    /// Ending a container costs the engine much of what starting one does, so it waits for the
    /// launches that later jobs are waiting for. With a `recipe`, a spare follows.
    pub(super) fn retire(self: Arc<Self>, container: Container, recipe: Option<Recipe>) {
        self.keeper.chores.clone().spawn(async move {
            let mut under_way = self.under_way.subscribe();
            drop(
                tokio::time::timeout(LONGEST_RETIREMENT, under_way.wait_for(|&count| count == 0))
                    .await,
            );
            recipe
                .filter(Recipe::may_have_a_spare)
                .into_iter()
                .for_each(|recipe| self.add_spare(recipe));
            drop(container);
        });
    }

    /// Removes the spares, and the agents once no job has them.
    pub(super) async fn let_go(&self) {
        self.keeper.chores.close();
        self.keeper.chores.wait().await;
        lock(&self.spares).clear();
        self.agents.lock().await.clear();
        self.keeper.chores.wait().await;
    }

    fn add_spare(self: &Arc<Self>, recipe: Recipe) {
        let mut spares = lock(&self.spares);
        if spares.iter().any(|(other, ..)| other.is_like(&recipe)) {
            return;
        } else if spares.len() == MAX_SPARES {
            spares.remove(0);
        }
        let (end, launcher) = (Instant::now() + SPARE_LIFE, self.clone());
        spares.push((recipe.clone(), end, self.start(recipe)));
        tokio::spawn(async move {
            tokio::time::sleep_until(end).await;
            lock(&launcher.spares).retain(|&(_, own_end, _)| own_end > end);
        });
    }

    fn start(self: &Arc<Self>, recipe: Recipe) -> Launch {
        let (launcher, (sender, receiver)) = (self.clone(), oneshot::channel());
        let launch = async move {
            let agent = launcher.agent_for(&recipe).await?;
            launcher.under_way.send_modify(|count| *count += 1);
            let launched = Container::launch(&launcher.keeper, recipe, agent).await;
            launcher.under_way.send_modify(|count| *count -= 1);
            launched
        };
        // One that is no longer wanted is dropped within the chore, so a shutdown waits for its removal too.
        self.keeper.chores.spawn(async move { drop(sender.send(launch.await)) });
        receiver
    }

    async fn agent_for(&self, Recipe { engine, plan, .. }: &Recipe) -> Result<Agent> {
        let mut agents = self.agents.lock().await;
        // `docker volume prune` may have taken it.
        if let Some(agent) = agents.get(&engine.socket)
            && engine.client.inspect_volume(&agent.volume).await.is_ok()
        {
            return Ok(agent.clone());
        }
        let agent = Agent::install(&self.keeper, engine, &plan.image_id)
            .await
            .context("cannot copy contd into the engine")?;
        agents.insert(engine.socket.clone(), agent.clone());
        Ok(agent)
    }
}
