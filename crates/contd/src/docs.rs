//! Fails when the documentation no longer matches the product.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use clap::CommandFactory;
use contd_core::config::Config;
use contd_core::pipeline::Pipeline;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn files_in(dir: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(root().join(dir)).unwrap().map(|entry| entry.unwrap().path())
}

fn blocks(language: &str) -> Vec<String> {
    let pages = files_in("docs")
        .filter(|file| file.extension().is_some_and(|extension| extension == "md"))
        .chain([root().join("README.md")])
        .map(|page| fs::read_to_string(page).unwrap());
    let fence = format!("```{language}\n");
    let blocks = |page: String| {
        let after_fences = page.split(&fence).skip(1);
        after_fences
            .filter_map(|rest| Some(rest.split_once("```")?.0.to_owned()))
            .collect::<Vec<_>>()
    };
    pages.flat_map(blocks).collect()
}

#[test]
fn every_documented_pipeline_is_valid() {
    let files = files_in("examples")
        .chain([root()])
        .map(|dir| fs::read_to_string(dir.join("contd.yml")).unwrap());
    let documented = blocks("yaml");
    assert!(!documented.is_empty());
    for text in files.chain(documented) {
        Pipeline::parse(&text).unwrap_or_else(|errors| panic!("{errors}"));
    }
}

#[test]
fn the_documented_limits_are_the_defaults() {
    let limits = |config: Config| serde_json::to_value(config.limits).unwrap();
    for block in blocks("toml") {
        assert_eq!(limits(Config::parse(&block).unwrap()), limits(Config::default()));
    }
}

#[test]
fn the_command_reference_is_current() {
    fn describe(command: &mut clap::Command, page: &mut String) {
        let name = command.get_bin_name().unwrap_or("contd").to_owned();
        let help = command
            .clone()
            .term_width(100)
            .mut_args(|arg| arg.hide_env_values(true))
            .render_help()
            .to_string();
        let own =
            help.split("\nGlobal options:").next().filter(|_| name != "contd").unwrap_or(&help);
        let own: String = own.trim_end().lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
        write!(page, "\n## `{name}`\n\n```text\n{own}```\n").unwrap();
        command
            .get_subcommands_mut()
            .filter(|command| command.get_name() != "help" && !command.is_hide_set())
            .for_each(|command| describe(command, page));
    }
    let mut page = "# Commands\n\nGenerated from `contd --help`. [Runs](runs.md) has the output and the exit codes.\n".to_owned();
    let mut command = crate::commands::Cli::command();
    command.build();
    describe(&mut command, &mut page);
    let path = root().join("docs/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "run `UPDATE_DOCS=1 cargo test --bins`");
}
