//! What a job would see. Its sandbox is really created, and nothing is run in it.

use std::sync::Arc;

use contd_core::api::RunRequest;
use contd_core::inspect::{File, Inspection, Mount};
use contd_core::pipeline::{HOST_IMAGE, Job, WORKSPACE};
use contd_core::redact::Redacted;
use contd_runtime::images::NotStored;
use contd_runtime::{Facts, Fetch};

use crate::api::Failure;
use crate::plan::{Plan, Purpose, needs_permission};
use crate::{Daemon, job};

pub(crate) async fn inspect(
    daemon: Arc<Daemon>,
    request: RunRequest,
) -> Result<Inspection, Failure> {
    let [name] = &request.select.clone()[..] else {
        return Err(Failure::invalid("`select` must name one job"));
    };
    let plan = Plan::new(daemon, request, Purpose::Inspect).await?;
    let (jobs, redactor) = (&plan.pipeline.jobs, &plan.environment.redactor);
    let index = jobs.iter().position(|job| job.name == *name).ok_or_else(|| {
        Failure::invalid(format!(
            "`{name}` is a stage; name one of its jobs, which `contd validate` lists"
        ))
    })?;
    let job = &jobs[index];
    let failed = |error: anyhow::Error| Failure::unavailable(redactor.text(&format!("{error:#}")));
    let snapshot = plan.snapshot(job).await.map_err(failed)?;
    let mut notes: Vec<_> = needs_permission(job).into_iter().collect();
    let sandbox = match plan.runtime(index).create(plan.spec(index, snapshot, Fetch::Never)).await {
        Err(error) if error.is::<NotStored>() => {
            notes.push(format!("{error}, so its own variables and its user are not known"));
            None
        }
        created => Some(created.map_err(failed)?),
    };
    let facts = sandbox.as_ref().map(|sandbox| sandbox.facts());
    notes.extend(facts.and_then(|facts| facts.notice.clone()));

    let mut record = plan.queued_record(index);
    record.runtime = Some(plan.runtime(index).kind());
    job::settle(&plan, index, "(the run's number)", snapshot, facts, &mut record);
    record.env.extend(job.secrets.iter().map(|name| (name.to_string(), Redacted::mask())));
    let makers = plan.pipeline.graph.dependencies(index).into_iter().map(|maker| &jobs[maker]);
    let files = snapshot.tree.entries().iter().filter(|(_, node)| !node.is_dir());
    Ok(Inspection {
        job: record,
        secrets: job
            .secrets
            .iter()
            .map(|name| (name.to_string(), plan.environment.has_secret(name)))
            .collect(),
        mounts: mounts(job, facts),
        files: files
            .map(|(path, node)| File { path: path.to_string(), size: node.size() })
            .collect(),
        artifacts_of: makers
            .filter(|maker| !maker.artifacts.is_empty())
            .map(|maker| maker.name.clone())
            .collect(),
        notes: notes.iter().map(|note| redactor.text(note)).collect(),
    })
}

fn mounts(job: &Job, facts: Option<&Facts>) -> Vec<Mount> {
    let mount = |path: &str, writable, holds: &str| Mount {
        path: path.to_owned(),
        writable,
        holds: holds.to_owned(),
    };
    let bounds = job.confinement.bounds();
    let empty = |size: Option<u64>| {
        size.map_or("empty".to_owned(), |size| format!("empty; holds {}", bytesize::ByteSize(size)))
    };
    let mut mounts = vec![
        mount(
            "/",
            bounds.is_none(),
            if &*job.image == HOST_IMAGE { "only what follows" } else { "the image" },
        ),
        mount(WORKSPACE, bounds.is_none(), "its own copy of the files"),
        mount("/artifacts", false, "the artifacts of its dependencies"),
        mount("/output", true, &empty(bounds.map(|bounds| bounds.output))),
        mount("/tmp", true, &empty(bounds.map(|bounds| bounds.tmp))),
    ];
    for (paths, holds) in facts
        .into_iter()
        .flat_map(|facts| [(&facts.shown, "this machine's own"), (&facts.hidden, "hidden")])
    {
        mounts.extend(paths.iter().map(|path| mount(&path.to_string_lossy(), false, holds)));
    }
    mounts
}
