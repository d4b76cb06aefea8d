//! The `contd` command. Only this crate prints, exits or reads the environment.

mod cluster;
mod commands;
mod context;
#[cfg(test)]
mod docs;
mod drive;
mod engine;
mod failure;
mod logins;
mod providers;
mod request;
mod terminal;
mod watch;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let argument =
        |index| std::env::args_os().nth(index).and_then(|argument| argument.into_string().ok());
    let result = if argument(1).as_deref() == Some(contd_daemon::HELPER_COMMAND) {
        contd_daemon::run_helper(argument(2).as_deref()).map(|()| ExitCode::SUCCESS)
    } else {
        commands::Cli::parse().run()
    };
    result.unwrap_or_else(|error| failure::report(&error))
}
