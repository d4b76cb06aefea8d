//! How a command's failure is shown, and the exit codes.

use std::io::{self, Write};
use std::process::ExitCode;

use console::style;
use contd_core::api::ErrorKind;
use contd_core::check::Sides;
use contd_core::record::{Run, RunState};

const FAILED: u8 = 1;
const USAGE: u8 = 2;
pub(crate) const UNAVAILABLE: u8 = 3;
pub(crate) const CANCELLED: u8 = 130;
/// What a shell reports for a program that SIGPIPE ended.
pub(crate) const PIPE_CLOSED: u8 = 141;

/// Bad usage, pipeline or configuration; nothing ran.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Usage {
    #[error("{0}")]
    Message(String),
    /// Diagnostics, which bring their own `error:`.
    #[error("{0}")]
    Rendered(String),
}

pub(crate) fn usage(message: impl ToString) -> anyhow::Error {
    Usage::Message(message.to_string()).into()
}

pub(crate) fn exit_code(run: &Run) -> ExitCode {
    ExitCode::from(match run.summary.state {
        RunState::Failed if Sides::of(run).lacks_compiler() => UNAVAILABLE,
        RunState::Passed | RunState::Running => 0,
        RunState::Failed | RunState::Interrupted => FAILED,
        RunState::Cancelled => CANCELLED,
    })
}

/// Whether whoever read our output has gone, as `head` does.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub(crate) fn report(error: &anyhow::Error) -> ExitCode {
    if is_closed_pipe(error) {
        return ExitCode::SUCCESS;
    }
    let _ = match error.downcast_ref() {
        Some(Usage::Rendered(text)) => writeln!(io::stderr(), "{text}"),
        _ => writeln!(io::stderr(), "{} {error:#}", style("error:").for_stderr().red().bold()),
    };
    let is_refused = matches!(error.downcast_ref(), Some(contd_client::Error::Api(error))
        if matches!(error.kind, ErrorKind::Invalid | ErrorKind::NotFound));
    ExitCode::from(if is_refused || error.is::<Usage>() { USAGE } else { UNAVAILABLE })
}
