//! A job's sandbox with its variables and services, set up in one way for a run, a shell and an inspection.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use contd_core::pipeline::Container;
use contd_core::record::JobRecord;
use contd_core::{Digest, lock};
use contd_runtime::{Command, ENGINE_SOCKET, Facts, Program, Sandbox};

use super::services::{self, Running};
use crate::job::inputs;
use crate::job::logs::Log;
use crate::plan::{Plan, View};

pub(crate) struct Stage {
    services: Vec<Running>,
    pub sandbox: Box<dyn Sandbox>,
    template: Command,
    /// Whether the last command left its cache fit to keep.
    pub is_cache_whole: bool,
}

pub(super) async fn create(
    plan: &Plan,
    index: usize,
    container: &Container,
    view: &View,
    queued: Option<&Mutex<std::time::Duration>>,
) -> Result<Box<dyn Sandbox>> {
    plan.runtime(index)
        .context("it has no runtime")?
        .create(contd_runtime::Spec { queued, ..plan.spec(index, container, &view.tree) })
        .await
}

impl Stage {
    pub(super) fn new(
        plan: &Plan,
        index: usize,
        sandbox: Box<dyn Sandbox>,
        env: BTreeMap<String, String>,
    ) -> Self {
        let container = plan.pipeline.jobs[index].container();
        let template = Command {
            env,
            working_dir: container.map(|job| job.working_dir.clone()).unwrap_or_default(),
            cache: container
                .filter(|_| plan.switches.may_cache)
                .map(|job| job.cache.clone())
                .unwrap_or_default(),
            certificates: plan.caller.certificates.clone(),
            ..Command::default()
        };
        Self { services: Vec::new(), sandbox, template, is_cache_whole: false }
    }

    /// With no run to record anything in.
    pub(crate) async fn for_shell(plan: &Arc<Plan>) -> Result<Self> {
        let (index, job) = (plan.chosen(), &plan.pipeline.jobs[plan.chosen()]);
        let container = job
            .container()
            .context("an AI job has no shell; `contd inspect` shows what it sees")?;
        let view = plan.view(container).await?;
        let sandbox = create(plan, index, container, &view, None).await?;
        let env =
            settle(plan, index, "0", &view, Some(sandbox.facts()), &mut plan.queued_record(index));
        let mut stage = Self::new(plan, index, sandbox, env);

        tokio::time::timeout(
            job.timeout,
            stage.start_services(plan, index, None, &Mutex::default()),
        )
        .await
        .context("a service was not ready in time")??;
        stage.sandbox.put(inputs::files(plan, index, &view, None).await).await?;
        Ok(stage)
    }

    pub(crate) fn command(&mut self, program: Program) -> Command {
        let cache = std::mem::take(&mut self.template.cache);
        Command { program, cache, ..self.template.clone() }
    }

    /// Starts them side by side, and returns their images' digests once all are ready.
    pub(super) async fn start_services(
        &mut self,
        plan: &Plan,
        index: usize,
        log: Option<Log>,
        waiting_for: &Mutex<Option<String>>,
    ) -> Result<Vec<Option<Digest>>> {
        let Some(container) = plan.pipeline.jobs[index].container() else { return Ok(Vec::new()) };
        let network = self.sandbox.facts().network.clone();
        let starting = container.services.iter().zip(1..).map(|(service, place)| {
            services::start(
                plan,
                index,
                service,
                network.as_ref(),
                log.clone().map(|log| Log { service: place, ..log }),
            )
        });
        self.services = futures_util::future::try_join_all(starting).await?;
        for service in &mut self.services {
            *lock(waiting_for) = Some(format!("the service `{}`", service.name));
            service.until_ready().await?;
        }
        Ok(self.services.iter().map(|service| service.image_digest).collect())
    }

    /// With their exit codes.
    pub(super) fn ended_services(&self) -> impl Iterator<Item = (&str, i32)> {
        self.services.iter().filter_map(|service| Some((&*service.name, service.exit_code()?)))
    }

    /// Returns once its services' logs are stored.
    pub(crate) async fn close(mut self) -> Result<()> {
        futures_util::future::join_all(self.services.drain(..).map(Running::stop)).await;
        if self.is_cache_whole {
            self.sandbox.save_cache().await?;
            self.sandbox.retire();
        }
        Ok(())
    }
}

/// Returns the job's variables, and notes them in its record with its source, image and user.
/// `facts` is `None` only for an inspection.
pub(crate) fn settle(
    plan: &Plan,
    index: usize,
    run: &str,
    view: &View,
    facts: Option<&Facts>,
    record: &mut JobRecord,
) -> BTreeMap<String, String> {
    let (job, redactor) = (&plan.pipeline.jobs[index], &plan.environment.redactor);
    let Some(container) = job.container() else { return BTreeMap::new() };
    let checkout = view.snapshot.checkout.clone().unwrap_or_default();
    if let Some(source) = &mut record.source {
        source.revision = checkout.revision.as_ref().map(|revision| redactor.text(revision));
        source.digest = Some(view.snapshot.digest);
    }
    let mut own = vec![
        ("CI", "true".to_owned()),
        ("CONTD_JOB", job.name.clone()),
        ("CONTD_STAGE", job.stage.clone()),
    ];
    // A result that is to be reused must not depend on these.
    if container.inputs.is_empty() {
        let (revision, branch) =
            (checkout.revision.unwrap_or_default(), checkout.branch.unwrap_or_default());
        own.extend([
            ("CONTD_RUN", run.to_owned()),
            ("CONTD_COMMIT", revision),
            ("CONTD_BRANCH", branch),
        ]);
    }
    own.extend(container.docker.then(|| ("DOCKER_HOST", format!("unix://{ENGINE_SOCKET}"))));
    let mut env = facts.map(|facts| facts.env.clone()).unwrap_or_default();
    env.extend(own.into_iter().map(|(name, value)| (name.to_owned(), value)));
    let env = plan.environment.of(container, env);
    if let Some(((image, policy), facts)) =
        record.image.as_mut().zip(record.policy.as_mut()).zip(facts)
    {
        image.digest = facts.image_digest;
        policy.user = Some(redactor.text(&format!("{}:{}", facts.uid, facts.gid)));
    }
    record.env = plan.environment.for_record(container, &env);
    env
}
