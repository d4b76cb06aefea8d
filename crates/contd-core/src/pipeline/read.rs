//! The top level of the file: jobs with their defaults, stages, and the names that link them.

use std::collections::HashMap;
use std::time::Duration;

use super::diagnostic::{Diagnostics, Span};
use super::fields::{self, Fields, Named};
use super::yaml::{Entry, Node, Size, Value};
use super::{Confinement, Graph, Job, Network, Profile, WORKSPACE, confinement, is_root};

const KEYS: [&str; 4] = ["jobs", "stages", "env", "defaults"];
const MAX_JOBS: usize = 10_000;
const DEFAULT_STAGE: &str = "default";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);

pub(super) fn jobs(root: &Node, diagnostics: &mut Diagnostics) -> Option<(Vec<Job>, Graph)> {
    let entries = diagnostics.map(root, "the pipeline");
    for Entry { key, span, .. } in entries {
        if !KEYS.contains(&&**key) && !key.starts_with('.') && !key.starts_with("x-") {
            diagnostics.unknown(span, "top-level key", key, KEYS.into_iter());
        }
    }
    let get = |key| entries.iter().find(|entry| &*entry.key == key);
    let written = get("jobs").map_or(&[][..], |jobs| diagnostics.map(&jobs.value, "`jobs`"));
    let written: Vec<_> = written.iter().filter(|job| !is_template(job)).collect();
    if written.is_empty() {
        let span = get("jobs").map_or(&root.span, |jobs| &jobs.span);
        diagnostics.error(span, "the pipeline has no jobs", "add one under `jobs:`");
    }
    if let Some(extra) = written.get(MAX_JOBS) {
        diagnostics.error(
            &extra.span,
            "more than 10,000 jobs",
            "split the pipeline into several files",
        );
        return None;
    }
    let mut size = Size::default();
    for shared in [get("env"), get("defaults")].into_iter().flatten() {
        size.add(shared.value.size, written.len(), &shared.span, diagnostics)?;
    }

    let mut defaults = Fields::default();
    if let Some(env) = get("env") {
        defaults.read_env(&env.value, diagnostics);
    }
    if let Some(Entry { value, span, .. }) = get("defaults") {
        defaults.read(diagnostics.map(value, "`defaults`"), diagnostics);
        if defaults.needs.take().is_some() {
            diagnostics.error(span, "`needs` cannot be a default", "give it to each job");
        }
    }
    let (jobs, links): (Vec<_>, Vec<_>) =
        written.iter().map(|entry| job(entry, defaults.clone(), diagnostics)).unzip();
    let declared = get("stages").map(|stages| fields::names(&stages.value, "a stage", diagnostics));
    let stages = stages(declared, &links, diagnostics);
    let graph = graph(&jobs, &links, &stages, diagnostics)?;
    Some((jobs, graph))
}

/// `x-compile` is a fine name for a job, so among jobs that prefix hides only an anchor.
fn is_template(job: &Entry) -> bool {
    (job.key.starts_with('.') && !matches!(&*job.key, "." | ".."))
        || (job.key.starts_with("x-") && job.value.anchored)
}

/// Where a job, and the names it refers to, stand in the file.
struct Links {
    span: Span,
    stage: Option<Named>,
    needs: Option<Vec<Named>>,
}

fn job(entry: &Entry, mut fields: Fields, diagnostics: &mut Diagnostics) -> (Job, Links) {
    let Entry { key: name, span, value } = entry;
    check_name(name, span, "job", diagnostics);
    fields.read(diagnostics.map(value, &format!("job `{name}`")), diagnostics);
    fields.incomplete |= !matches!(value.value, Value::Map(_)) && !value.is_null();
    for (missing, field, help) in [
        (
            fields.image.is_none(),
            "image",
            "add `image: host` or an image such as `debian:12`, here or under `defaults`",
        ),
        (fields.script.is_none(), "script", "add the commands to run"),
    ] {
        if missing && !fields.incomplete {
            diagnostics.error(span, format!("job `{name}` has no `{field}`"), help);
        }
    }
    let is_restricted = fields.profile == Profile::Restricted;
    if is_restricted {
        check_restricted(&fields, diagnostics);
    }
    let texts = |names: &[Named]| names.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>();
    let secrets = texts(&fields.secrets.unwrap_or_default());
    let public = fields.public.unwrap_or_default();
    for (name, span) in public.iter().filter(|(name, _)| secrets.contains(name)) {
        diagnostics.error(
            span,
            format!("`{name}` is both secret and public"),
            "remove it from one list",
        );
    }
    let job = Job {
        name: name.to_string(),
        stage: fields.stage.as_ref().map_or(DEFAULT_STAGE, |(stage, _)| stage).to_owned(),
        needs: fields.needs.as_deref().map(texts),
        image: fields.image.unwrap_or_default(),
        script: fields.script.unwrap_or_default(),
        env: fields.env,
        secrets,
        public: texts(&public),
        user: fields.user.map(|(user, _)| user),
        working_dir: fields.working_dir.unwrap_or_else(|| WORKSPACE.to_owned()),
        timeout: fields.timeout.unwrap_or(if is_restricted {
            confinement::RESTRICTED_TIMEOUT
        } else {
            DEFAULT_TIMEOUT
        }),
        confinement: Confinement::new(
            fields.profile,
            fields.network.map(|(network, _)| network).unwrap_or_default(),
            fields.resources,
        ),
        remote: fields.remote.finish(diagnostics),
        git: fields.git,
        artifacts: fields.artifacts.unwrap_or_default(),
    };
    (job, Links { span: span.clone(), stage: fields.stage, needs: fields.needs })
}

fn check_restricted(fields: &Fields, diagnostics: &mut Diagnostics) {
    let mut refuse = |span, what: &str, instead: &str| {
        let help = format!("give it {instead}, or `sandbox: standard`");
        diagnostics.error(span, format!("a restricted job cannot {what}"), help);
    };
    if let Some((Network::Outbound | Network::Host, span)) = &fields.network {
        refuse(span, "have a network", "`network: none`");
    }
    if let Some((_, span)) = fields.user.as_ref().filter(|(user, _)| is_root(user)) {
        refuse(span, "run as root", "another `user`");
    }
}

/// Names become parts of paths.
fn check_name(name: &str, span: &Span, what: &str, diagnostics: &mut Diagnostics) {
    if matches!(name.trim(), "" | "." | "..")
        || name.len() > 200
        || name.contains(|char: char| char == '/' || char.is_control())
    {
        let help = "a name is printable text without `/`, up to 200 bytes, and not `.` or `..`";
        diagnostics.error(span, format!("this cannot be the name of a {what}"), help);
    }
}

/// Each stage's place in the order. `default` has none.
fn stages(
    declared: Option<Vec<Named>>,
    jobs: &[Links],
    diagnostics: &mut Diagnostics,
) -> HashMap<String, usize> {
    let used = jobs
        .iter()
        .filter_map(|job| job.stage.clone())
        .filter(|(name, _)| &**name != DEFAULT_STAGE);
    let used: Vec<_> = used.collect();
    let mut order = HashMap::new();
    for (name, span) in declared.as_ref().unwrap_or(&used) {
        check_name(name, span, "stage", diagnostics);
        if matches!(&**name, "sources" | "diffs" | DEFAULT_STAGE) {
            diagnostics.error(
                span,
                format!("the stage name `{name}` is reserved"),
                "choose another",
            );
        }
        if !order.contains_key(&**name) {
            order.insert(name.to_string(), order.len());
        } else if declared.is_some() {
            diagnostics.error(span, format!("stage `{name}` is listed twice"), "keep one of them");
        }
    }
    for (name, span) in used.iter().filter(|(name, _)| !order.contains_key(&**name)) {
        diagnostics.unknown(
            span,
            "stage",
            name,
            declared.iter().flatten().map(|(name, _)| &**name),
        );
    }
    order
}

fn graph(
    jobs: &[Job],
    links: &[Links],
    stages: &HashMap<String, usize>,
    diagnostics: &mut Diagnostics,
) -> Option<Graph> {
    // Barriers keep the edges linear in the number of jobs. After the jobs comes one for
    // `default`, then two for each stage: "all earlier stages are done" and "its jobs are done".
    let default = jobs.len();
    let before = |stage: usize| default + 1 + 2 * stage;
    let done = |stage: usize| before(stage) + 1;
    let mut waits = vec![Vec::new(); before(stages.len())];
    for stage in 1..stages.len() {
        waits[before(stage)] = vec![before(stage - 1), done(stage - 1)];
    }
    let mut nodes = HashMap::from([(DEFAULT_STAGE, default)]);
    nodes.extend(stages.iter().map(|(name, &stage)| (name.as_str(), done(stage))));
    nodes.extend(jobs.iter().zip(0..).map(|(job, index)| (job.name.as_str(), index)));

    for (index, (job, links)) in jobs.iter().zip(links).enumerate() {
        let stage = stages.get(&job.stage).copied();
        waits[stage.map_or(default, done)].push(index);
        if links.needs.is_none() {
            waits[index].extend(stage.map(before));
        }
        for (name, span) in links.needs.iter().flatten() {
            if let Some(&node) = nodes.get(&**name) {
                waits[index].push(node);
            } else {
                let known = jobs.iter().map(|job| &job.name).chain(stages.keys());
                diagnostics.unknown(span, "job or stage", name, known.map(String::as_str));
            }
        }
    }
    let cycles = match Graph::new(waits, jobs.len()) {
        Ok(graph) => return Some(graph),
        Err(cycles) => cycles,
    };
    for cycle in cycles {
        let names: Vec<_> =
            cycle.iter().chain(&cycle[..1]).map(|&job| jobs[job].name.as_str()).collect();
        let message = format!("jobs wait for each other in a cycle: {}", names.join(" → "));
        let help =
            "remove one of these `needs`; a job without `needs` waits for all earlier stages";
        diagnostics.error(&links[cycle[0]].span, message, help);
    }
    None
}
