//! `swarm reference`

use std::process::ExitCode;

use clap::{Arg, Command, CommandFactory};
use itertools::Itertools;

use crate::{Cli, terminal};

const INTRODUCTION: &str = "\
# Commands and settings

<!-- `swarm reference` prints this page. To change it, edit the doc comments in the code. -->

This is the text of `swarm --help`, for every command. A flag that can also be set in the environment or in `swarm.env` is a
setting, and is listed once, under [Settings](#settings).";

/// Prints the manual's page of commands and settings, as Markdown
#[derive(clap::Args)]
pub struct Reference {}

impl Reference {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut swarm = Cli::command().disable_help_subcommand(true).disable_help_flag(true);
        swarm.build();
        let commands = commands_under(&swarm);
        let mut blocks = vec![INTRODUCTION.into(), contents(&swarm), "## Commands".into()];
        blocks.extend(commands.iter().flat_map(|command| section(command)));
        blocks.push("## Settings\n\n[Where a setting comes from](settings.md).".into());
        blocks.extend(settings_tables(&commands));
        terminal::print(blocks.join("\n\n"))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn children(parent: &Command) -> impl Iterator<Item = &Command> {
    parent.get_subcommands().filter(|command| !command.is_hide_set())
}

/// Each command, followed by its own subcommands.
fn commands_under(parent: &Command) -> Vec<&Command> {
    children(parent).flat_map(|child| [vec![child], commands_under(child)].concat()).collect()
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|argument| !argument.is_hide_set())
}

fn contents(swarm: &Command) -> String {
    let row = |command: &Command| {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        vec![format!("[`{0}`](#swarm-{0})", name(command)), escaped(&about)]
    };
    table(&["Command", "What it does"], children(swarm).map(row))
}

/// The blocks that describe one command, without its settings.
fn section(command: &Command) -> Vec<String> {
    let about = command.get_long_about().or(command.get_about());
    let usage = command.clone().render_usage().to_string();
    let usage = usage.trim_start_matches("Usage:").lines().map(str::trim).join("\n");
    let mut blocks = vec![format!("### swarm {}", name(command))];
    blocks.extend(about.map(|about| escaped(&about.to_string())));
    blocks.push(format!("```text\n{usage}\n```"));
    let (settings, own): (Vec<_>, Vec<_>) =
        arguments(command).partition(|argument| argument.get_env().is_some());
    if !own.is_empty() {
        blocks.push(table(&["Argument", "Default", "Meaning"], own.into_iter().map(cells)));
    }
    if !settings.is_empty() {
        blocks.push("It also takes [settings](#settings).".into());
    }
    blocks
}

/// A table for each set of commands that have settings in common.
fn settings_tables(commands: &[&Command]) -> Vec<String> {
    let runnable = commands.iter().filter(|command| !command.is_subcommand_required_set());
    let uses = runnable.flat_map(|command| {
        arguments(command).filter_map(|argument| {
            let setting = format!("`{}`", argument.get_env()?.display());
            Some(([vec![setting], cells(argument)].concat(), name(command)))
        })
    });
    let commands_by_row = grouped(uses);
    let rows_by_commands = grouped(commands_by_row.into_iter().map(|(row, names)| (names, row)));
    let describe = |(names, rows): (Vec<&str>, Vec<Vec<String>>)| {
        let table = table(&["Setting", "Flag", "Default", "Meaning"], rows);
        format!("For `{}`:\n\n{table}", names.join("`, `"))
    };
    rows_by_commands.into_iter().map(describe).collect()
}

/// The values of each key, with the keys in order of first appearance.
fn grouped<K: PartialEq, V>(pairs: impl Iterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, values)) => values.push(value),
            None => groups.push((key, vec![value])),
        }
    }
    groups
}

/// How an argument is written, its default, and its meaning.
fn cells(argument: &Arg) -> Vec<String> {
    let short = argument.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    let help = argument.get_long_help().or(argument.get_help());
    let help = escaped(&help.map(ToString::to_string).unwrap_or_default());
    // A default that clap does not apply itself is described at the end of the help.
    let (meaning, default) = match help.split_once(" [default: ") {
        Some((meaning, default)) => (meaning, default.trim_end_matches(']').into()),
        None => (help.as_str(), default_value(argument)),
    };
    let sentences = [meaning.into(), choices(argument)];
    let meaning = sentences.iter().filter(|sentence| !sentence.is_empty()).join(". ");
    vec![format!("`{short}{argument}`"), default, meaning]
}

fn default_value(argument: &Arg) -> String {
    let is_shown = argument.get_action().takes_values() && !argument.is_hide_default_value_set();
    let values = argument.get_default_values().iter().filter(|_| is_shown);
    values.map(|value| format!("`{}`", value.display())).join(", ")
}

fn choices(argument: &Arg) -> String {
    let values = argument.get_possible_values();
    let shown = values.iter().filter(|value| !value.is_hide_set());
    let mut described = shown.map(|value| match value.get_help() {
        Some(help) => format!("`{}` ({})", value.get_name(), escaped(&help.to_string())),
        None => format!("`{}`", value.get_name()),
    });
    match described.join(", ") {
        list if list.is_empty() => list,
        list => format!("One of {list}"),
    }
}

/// The words that follow `swarm`.
fn name(command: &Command) -> &str {
    command.get_bin_name().unwrap_or_default().trim_start_matches("swarm ")
}

fn table(columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| {
        let mut cells = cells.iter().map(|cell| cell.replace('|', r"\|").replace('\n', " "));
        format!("| {} |", cells.join(" | "))
    };
    let rule = "|---".repeat(columns.len());
    format!("| {} |\n{rule}|\n{}", columns.join(" | "), rows.into_iter().map(line).join("\n"))
}

/// Keeps Markdown from taking `<BOT>` for a tag. Between backticks, it would not.
fn escaped(help: &str) -> String {
    let is_code = [false, true].into_iter().cycle();
    let pieces = help.split('`').zip(is_code);
    pieces
        .map(|(text, is_code)| if is_code { text.into() } else { text.replace('<', r"\<") })
        .join("`")
}
