use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use contd_core::api::Output;
use contd_core::record::Stream;
use futures_util::TryStreamExt;
use serde_json::json;

use crate::context::{Context, Follow, WhichRun};
use crate::terminal;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The job's name
    job: String,
    #[command(flatten)]
    which: WhichRun,
    #[command(flatten)]
    follow: Follow,
    /// Start at the last N lines
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<u64>,
    /// Print the log of this service of the job
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// Print only this attempt [default: all, one after the other]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Print each line as a JSON object with `stream` and `text`
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let mut log = context
        .client()?
        .log(
            &context.run(&args.which)?,
            &args.job,
            contd_client::LogPart {
                tail: args.tail,
                follow: args.follow.follow,
                service: args.service,
                attempt: args.attempt,
                stream: None,
            },
        )
        .await?;
    let mut unfinished = [(Stream::Stdout, Vec::new()), (Stream::Stderr, Vec::new())];
    while let Some(Output::Log { stream, bytes, .. }) = log.try_next().await? {
        match stream {
            _ if args.json => {
                let (_, pending) = &mut unfinished[usize::from(stream == Stream::Stderr)];
                let end = memchr::memrchr(b'\n', &bytes).map_or(0, |last| pending.len() + last + 1);
                pending.extend_from_slice(&bytes);
                print_lines(stream, pending.drain(..end).as_slice())?;
            }
            Stream::Stdout => terminal::print(&bytes)?,
            Stream::Stderr => io::stderr().write_all(&bytes)?,
        }
    }
    unfinished.iter().try_for_each(|(stream, pending)| print_lines(*stream, pending))?;
    Ok(ExitCode::SUCCESS)
}

fn print_lines(stream: Stream, bytes: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(bytes);
    terminal::print(
        &text
            .split_inclusive('\n')
            .map(|text| format!("{}\n", json!({"stream": stream, "text": text})))
            .collect::<String>(),
    )
}
