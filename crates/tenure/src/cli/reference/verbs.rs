//! The parser's verbs and options, as Markdown.

use clap::{Arg, Command};

use super::table;
use crate::cli::{JOBS, examples};

pub(super) fn describe(mut parser: Command) -> String {
    parser.build();
    let run = parser.find_subcommand("run").unwrap();
    let (mut contents, mut sections) = (Vec::new(), String::new());
    for (job, names) in JOBS {
        let links = Vec::from_iter(names.iter().map(|name| format!("[`{name}`](#tenure-{name})")));
        contents.push([job.to_string(), links.join(", ")]);
        sections += &format!("\n## {job}\n");
        for name in *names {
            sections += &section(parser.find_subcommand(name).unwrap(), name, run);
        }
    }
    let everywhere = Vec::from_iter(parser.get_arguments().filter(|it| it.is_global_set()).map(row));
    table(["Job", "Verbs"], &contents) + &table(["Every verb takes", "Meaning"], &everywhere) + &sections
}

/// The section of one verb, and those of the verbs under it.
fn section(verb: &Command, path: &str, run: &Command) -> String {
    let usage = verb.clone().render_usage().to_string();
    let mut text = format!("\n### `tenure {path}`\n\n{}.\n", verb.get_about().unwrap());
    text += &format!("\n```text\n{}\n```\n", usage.trim_start_matches("Usage: "));
    if verb.has_subcommands() {
        for inner in verb.get_subcommands().filter(|inner| inner.get_name() != "help") {
            text += &section(inner, &format!("{path} {}", inner.get_name()), run);
        }
        return text;
    }

    let (mut own, of_run) = (rows(verb), rows(run));
    let (shared, lacking): (Vec<_>, Vec<_>) = of_run.iter().partition(|row| own.contains(row));
    // The many options of `run` are listed once, and not again for each verb that runs a command.
    let is_like_run = path != "run" && shared.len() > lacking.len();
    if is_like_run {
        own.retain(|row| !shared.contains(&row));
    }
    text += &table(["Argument or option", "Meaning"], &own);
    if is_like_run {
        text += "\nIt takes the arguments and options of [`run`](#tenure-run)";
        let absent = lacking.iter().map(|[name, _]| name.as_str()).filter(|name| own.iter().all(|it| it[0] != *name));
        let absent = Vec::from_iter(absent);
        if !absent.is_empty() {
            text += &format!(", apart from {}", absent.join(", "));
        }
        text += ".\n";
    }
    text + &format!("\n```sh needs=project\n{}\n```\n", examples::of(path).join("\n"))
}

/// The arguments of a verb, and then its own options.
fn rows(verb: &Command) -> Vec<[String; 2]> {
    let is_listed = |it: &&Arg| !it.is_hide_set() && !it.is_global_set() && it.get_id() != "help";
    let mut arguments = Vec::from_iter(verb.get_arguments().filter(is_listed));
    arguments.sort_by_key(|it| (!it.is_positional(), it.get_help_heading()));
    arguments.into_iter().map(row).collect()
}

fn row(argument: &Arg) -> [String; 2] {
    let name = match argument.get_short() {
        Some(short) => format!("`-{short}`, `{argument}`"),
        None => format!("`{argument}`"),
    };
    let mut meaning = argument.get_help().unwrap_or_else(|| panic!("{argument} has no help")).to_string();
    if argument.get_action().takes_values() {
        if let Some(default) = argument.get_default_values().first() {
            meaning += &format!(" [default: {}]", default.display());
        }
        let values = argument.get_possible_values();
        if !values.is_empty() && !argument.is_hide_possible_values_set() {
            meaning += &format!(": {}", Vec::from_iter(values.iter().map(|value| value.get_name())).join(", "));
        }
    }
    [name, meaning]
}
