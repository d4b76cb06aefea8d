//! What a plan takes from an earlier run.

use contd_core::api::Subject;
use contd_core::record::{JobState, Run, find_job};
use contd_store::{JobKey, RunKey};

use super::Plan;
use crate::api::Failure;
use crate::job::Kept;

impl Plan {
    /// Without a number, the latest. It blocks.
    pub(crate) fn earlier(&self, number: Option<u64>) -> Result<(RunKey, Run), Failure> {
        let store = &self.daemon.store;
        let key = store
            .find_run(&self.workspace, number)?
            .ok_or_else(|| Failure::not_found("there is no such run; `contd runs` lists them"))?;
        Ok((key, store.run(key)?))
    }

    /// Whether `run` had the same files, the same pipeline and the same `-e`.
    pub(crate) fn is_unchanged_since(&self, run: &Run) -> bool {
        let summary = &run.summary;
        let checkout = self.sources.workspace().checkout.as_ref();
        (summary.source.digest, summary.config_digest)
            == (self.sources.workspace().digest, self.pipeline.digest)
            && summary.source.revision.as_deref()
                == checkout.and_then(|checkout| checkout.revision.as_deref())
            && summary.options.env == self.options.env
    }

    pub(super) fn carry_over(&mut self, number: u64) -> Result<(), Failure> {
        let (key, run) = self.earlier(Some(number))?;
        // A masked value may have changed unseen.
        let is_known =
            run.summary.options.env.values().all(|value| !value.contains(contd_core::redact::MASK));
        if !self.is_unchanged_since(&run) || !is_known || run.summary.expired {
            return Ok(());
        }
        let passed: std::collections::HashMap<_, _> = run
            .jobs
            .iter()
            .zip(0..)
            .filter(|(job, _)| job.state == JobState::Passed)
            .map(|(job, place)| (&job.name, place))
            .collect();
        // A job that passed after a failure may go otherwise once that is mended.
        let mut follows_new_work = vec![false; self.pipeline.jobs.len()];
        for index in self.pipeline.graph.order() {
            let job = &self.pipeline.jobs[index];
            let is_new = self.options.select.iter().any(|name| job.is_called(name))
                || self
                    .pipeline
                    .graph
                    .dependencies(index)
                    .into_iter()
                    .any(|other| follows_new_work[other]);
            follows_new_work[index] = is_new;
            self.carried[index] =
                passed.get(&job.name).filter(|_| !is_new).map(|&job| JobKey { run: key, job });
        }
        Ok(())
    }

    /// The job itself comes first, then the others that ended before it began.
    pub(super) fn find_subjects(&mut self, subject: &Subject) -> Result<(), Failure> {
        let (key, run) = self.earlier(Some(subject.run))?;
        let place =
            find_job(subject.run, run.jobs.iter().map(|job| job.name.as_str()), &subject.job)
                .map_err(Failure::not_found)?;
        let started = run.jobs[place].started_at.map(|time| time.0);
        let ended = |job: &contd_core::record::JobRecord| {
            Some(job.started_at?.0 + std::time::Duration::from_millis(job.duration_ms?))
        };
        let before = (0..run.jobs.len()).filter(|&other| {
            other != place && ended(&run.jobs[other]).is_some_and(|end| Some(end) <= started)
        });
        self.subjects = [place]
            .into_iter()
            .chain(before)
            .map(|job| JobKey { run: key, job: job as u32 })
            .collect();
        Ok(())
    }

    /// For a shell: gives each dependency the artifacts that it kept in the latest run, and returns
    /// the names of those that should have some and do not. It blocks.
    pub(crate) fn borrow_artifacts(&self) -> Result<Vec<&str>, Failure> {
        let (latest, mut lacking) = (self.earlier(None).ok(), Vec::new());
        for index in self.pipeline.graph.dependencies(self.chosen()) {
            let job = &self.pipeline.jobs[index];
            let found = latest.as_ref().and_then(|(key, run)| {
                Some((*key, run.jobs.iter().position(|other| other.name == job.name)?))
            });
            match found
                .map(|(key, place)| self.daemon.store.artifacts(key, place as u32))
                .transpose()?
            {
                Some(artifacts) if !artifacts.is_empty() => {
                    _ = self.kept[index].set(Kept::new(job, &artifacts))
                }
                _ => lacking.extend((!job.artifacts.is_empty()).then_some(job.name.as_str())),
            }
        }
        Ok(lacking)
    }
}
