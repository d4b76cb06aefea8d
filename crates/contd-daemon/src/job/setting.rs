//! What a job starts with, worked out in one way for its run and for `contd inspect`.

use std::collections::BTreeMap;

use contd_core::record::JobRecord;
use contd_runtime::Facts;
use contd_source::Snapshot;

use crate::plan::Plan;

/// Returns the job's variables, and notes them in its record with its source, image and user.
/// `facts` is `None` only for an inspection.
pub(crate) fn settle(
    plan: &Plan,
    index: usize,
    run: &str,
    snapshot: &Snapshot,
    facts: Option<&Facts>,
    record: &mut JobRecord,
) -> BTreeMap<String, String> {
    let (job, redactor) = (&plan.pipeline.jobs[index], &plan.environment.redactor);
    let checkout = snapshot.checkout.clone().unwrap_or_default();
    if let Some(source) = &mut record.source {
        source.revision = checkout.revision.as_ref().map(|revision| redactor.text(revision));
        source.digest = Some(snapshot.digest);
    }
    let own = [
        ("CI", "true".to_owned()),
        ("CONTD_JOB", job.name.clone()),
        ("CONTD_STAGE", job.stage.clone()),
        ("CONTD_RUN", run.to_owned()),
        ("CONTD_COMMIT", checkout.revision.unwrap_or_default()),
        ("CONTD_BRANCH", checkout.branch.unwrap_or_default()),
    ];
    let mut env = facts.map(|facts| facts.env.clone()).unwrap_or_default();
    env.extend(own.map(|(name, value)| (name.to_owned(), value)));
    let env = plan.environment.of(job, env);
    record.image.digest = facts.and_then(|facts| facts.image_digest);
    record.policy.user = facts.map(|facts| redactor.text(&format!("{}:{}", facts.uid, facts.gid)));
    record.env = plan.environment.for_record(job, &env);
    env
}
