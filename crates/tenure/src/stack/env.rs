//! `tenure env`: prints the variables of a stack, as lines that a shell can evaluate.

use std::io::{self, IsTerminal};

use clap::Args;
use tenure_core::api::{say, variables};
use tenure_core::model::error::Result;
use tenure_core::model::text::{printable, shell_word};

use crate::cli::{Common, Format};

/// Bash or zsh refuses to set these, runs their value as code, or changes its own behaviour by them.
const SHELL_VARIABLES: &str = "BASHOPTS BASHPID BASH_VERSINFO EGID EUID GID HISTCMD IFS LINENO MAILCHECK OPTIND PPID \
    PROMPT PROMPT_COMMAND PS0 PS1 PS2 PS3 PS4 RANDOM RPROMPT SECONDS SHELLOPTS SRANDOM UID";

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    format: Format,
}

pub(crate) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let (variables, ambiguous) = variables::all(&common.caller()?)?;
    for name in ambiguous {
        say(format_args!("{name} is left out: it would mean several services. Choose with --session, or rename one"));
    }
    arguments.format.print(&variables, || {
        let mut lines = String::new();
        for (name, value) in &variables {
            match why_not_exported(name) {
                Some(why) => {
                    say(format_args!("{} is left out: {why}. `tenure with` and --json have it", printable(name)))
                }
                None => lines += &format!("export {name}={}\n", quoted(value)),
            }
        }
        lines
    })?;
    Ok(0)
}

fn why_not_exported(name: &str) -> Option<&'static str> {
    if name.starts_with(|c: char| c.is_ascii_digit()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        Some("a shell has no such names")
    } else if SHELL_VARIABLES.split(' ').any(|own| own == name) {
        Some("it is the shell's own")
    } else {
        None
    }
}

/// A pipe gets the value as it is, and a terminal no control character but the ends of lines.
fn quoted(value: &str) -> String {
    let word = match shell_word(value) {
        // zsh takes `=ls` for the path of that program, also after a colon.
        plain if plain == value && value.contains('=') => format!("'{value}'"),
        word => word.into_owned(),
    };
    if io::stdout().is_terminal() { word.split('\n').map(printable).collect::<Vec<_>>().join("\n") } else { word }
}
