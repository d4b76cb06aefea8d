use std::process::ExitCode;

use anyhow::Result;
use bytesize::ByteSize;
use console::style;
use contd_core::inspect::Inspection;
use contd_core::pipeline::{DataPolicy, Network, Profile};
use contd_core::record::{AiRecord, JobRecord, Policy};

use crate::context::Context;
use crate::request::JobOptions;
use crate::terminal::{self, printable, table};

const FILES_SHOWN: usize = 40;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The job's name
    job: String,
    #[command(flatten)]
    options: JobOptions,
    /// List every file, however many there are
    #[arg(long)]
    all: bool,
    /// Print it all as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let (mut request, pipeline) = args.options.request(context, &[args.job])?;
    crate::providers::add(&mut request, &pipeline, false).await?;
    let inspection = context.client()?.inspect(&request).await?;
    if args.json {
        terminal::print_json(&inspection)?;
    } else {
        let shown = if args.all { usize::MAX } else { FILES_SHOWN };
        terminal::print(
            &[overview(&inspection), details(&inspection), files(&inspection, shown)].concat(),
        )?;
        inspection.notes.iter().for_each(|note| terminal::warn(note));
    }
    Ok(ExitCode::SUCCESS)
}

fn section(title: &str, body: &str) -> String {
    let lines: String = body.lines().map(|line| format!("  {line}\n")).collect();
    if lines.is_empty() { lines } else { format!("{}\n{lines}\n", style(title).bold()) }
}

type Row = (&'static str, Option<String>);

fn overview(Inspection { job, artifacts_of, .. }: &Inspection) -> String {
    let mut rows = job
        .policy
        .as_ref()
        .map(|policy| of_container(job, policy))
        .or(job.ai.as_deref().map(of_ai))
        .unwrap_or_default();
    rows.push(("Artifacts of", Some(artifacts_of.join(", ")).filter(|names| !names.is_empty())));
    let rows =
        rows.into_iter().filter_map(|(name, value)| Some([name.to_owned(), printable(&value?)]));
    section(&format!("Job {}", job.name), &table(None, rows))
}

fn of_ai(ai: &AiRecord) -> Vec<Row> {
    let policy =
        if ai.data_policy == DataPolicy::LocalOnly { "local-only" } else { "redacted-remote" };
    let limits = &ai.limits;
    vec![
        ("Provider", ai.provider.as_ref().map(ToString::to_string)),
        ("Model", ai.model.as_ref().map(ToString::to_string)),
        ("Sent to", ai.destination.as_ref().map(ToString::to_string)),
        ("Data policy", Some(policy.to_owned())),
        (
            "Limits",
            Some(format!(
                "{} of context, {} tokens, {}",
                ByteSize(limits.max_context_bytes),
                limits.max_tokens,
                terminal::count(limits.max_turns as usize, "turn")
            )),
        ),
    ]
}

fn of_container(job: &JobRecord, policy: &Policy) -> Vec<Row> {
    let confinement = policy.confinement;
    let services: Vec<_> = job
        .services
        .iter()
        .map(|service| format!("{} ({})", service.name, service.image.reference))
        .collect();
    let sandbox = match confinement.profile {
        Profile::Restricted => "restricted: no capabilities, no new privileges, seccomp",
        Profile::Standard => "standard: enough capabilities for sudo and apt-get, seccomp",
        Profile::Privileged => "privileged: all capabilities, no seccomp",
    };
    let network = match confinement.network {
        Network::None => "none: nothing can leave",
        Network::Outbound => "outbound: it can send what it sees to other machines",
        Network::Host => "host: it reaches all that you do",
    };
    let source = job.source.as_ref().map(|source| {
        format!(
            "{} of {}, at {}",
            source.reference,
            source.repo,
            source.revision.as_deref().unwrap_or_default()
        )
    });
    vec![
        ("Runtime", job.runtime.map(|runtime| runtime.to_string())),
        ("Image", job.image.as_ref().map(|image| image.reference.to_string())),
        ("Source", source.or_else(|| Some("the workspace".to_owned()))),
        ("Services", Some(services.join(", ")).filter(|names| !names.is_empty())),
        ("Sandbox", Some(sandbox.to_owned())),
        ("Network", Some(network.to_owned())),
        ("User", policy.user.as_ref().map(ToString::to_string)),
        ("Limits", Some(confinement.resources.to_string())),
        ("Time-out", Some(terminal::duration(policy.timeout_ms))),
    ]
}

fn details(Inspection { job, mounts, secrets, withheld, .. }: &Inspection) -> String {
    let mounts = mounts.iter().map(|mount| {
        [
            printable(&mount.path),
            if mount.writable { "writable" } else { "read-only" }.to_owned(),
            mount.holds.clone(),
        ]
    });
    let variables = job.env.iter().filter(|(name, _)| !secrets.contains_key(*name));
    let variables: String =
        variables.map(|(name, value)| printable(&format!("{name}={value}")) + "\n").collect();
    let secrets = secrets
        .iter()
        .map(|(name, &is_set)| [name.clone(), if is_set { "set" } else { "not set" }.to_owned()]);
    [
        section("Mounts", &table(None, mounts)),
        section("Variables", &variables),
        section("Secrets", &table(None, secrets)),
        section(
            "Withheld",
            &table(None, withheld.iter().map(|file| [printable(&file.path), file.reason.clone()])),
        ),
    ]
    .concat()
}

fn files(Inspection { files, .. }: &Inspection, shown: usize) -> String {
    let mut listed: String =
        files.iter().take(shown).map(|file| printable(&file.path) + "\n").collect();
    if files.len() > shown {
        listed += &format!("… and {} more, which --all lists", files.len() - shown);
    }
    let size = ByteSize(files.iter().map(|file| file.size).sum());
    section(&format!("{}, {size}", terminal::count(files.len(), "file")), &listed)
}
