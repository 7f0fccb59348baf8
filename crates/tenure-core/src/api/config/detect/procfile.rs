//! A Procfile: one `NAME: COMMAND` on each line.

use super::entry::{self, Ports};
use super::outline::{Entry, Kind};
use super::program::{self, Program, Scripts};
use crate::api::config::project::MAX_SERVICES;
use crate::api::config::source::Source;
use crate::model::error::Result;
use crate::model::names::Name;
use crate::model::text::clip;

const MAX_COMMAND: usize = 16 * 1024;
/// A process with one of these in its name is not waited for, even if its line has `$PORT`.
const WORKER_NAMES: [&str; 7] = ["worker", "clock", "cron", "job", "queue", "scheduler", "watch"];

#[derive(Debug, PartialEq)]
pub(super) struct Process<'a> {
    pub name: Name,
    pub command: &'a str,
}

/// foreman passes over a line that it can't read. Here that is an error, since a process would be missing.
pub(super) fn parse(source: &Source) -> Result<Vec<Process<'_>>> {
    let (mut processes, mut offset) = (Vec::<Process<'_>>::new(), 0);
    for line in source.text.split_inclusive('\n') {
        let start = offset;
        offset += line.len();
        let error = |why: String| source.location(start, "").error(why);
        // Files that were joined have a byte order mark in the middle.
        let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let Some((name, command)) = line.split_once(':') else {
            return Err(error("write NAME: COMMAND, or start a comment with #".into()));
        };
        let name: Name = clip(name.trim(), 80).parse().map_err(|why| error(format!("{why}")))?;
        let command = command.trim();
        if let Some(why) = flaw_of(command) {
            return Err(error(format!("{name}: {why}")));
        }
        if processes.iter().any(|earlier| earlier.name == name) {
            return Err(error(format!("an earlier line is named {name} too; rename or remove one")));
        }
        if processes.len() == MAX_SERVICES {
            return Err(error(format!("a file holds at most {MAX_SERVICES} processes")));
        }
        processes.push(Process { name, command });
    }
    if processes.is_empty() {
        return Err(source.location(0, "").error("there is no process; write a line such as `web: npm start`"));
    }
    Ok(processes)
}

fn flaw_of(command: &str) -> Option<&'static str> {
    let backslashes = command.len() - command.trim_end_matches('\\').len();
    // Between straight quotes these characters may be meant.
    let unquoted = command.split(['"', '\'']).next().unwrap_or(command);
    if command.is_empty() || command.starts_with('#') {
        Some("there is no command; write it on the same line")
    } else if backslashes % 2 == 1 {
        Some("a command can't go on in the next line; join the two")
    } else if command.len() > MAX_COMMAND {
        Some("the command is longer than 16 KiB; move it to a script")
    } else if unquoted.contains('\u{a0}') {
        Some("the line has a no-break space: use a plain one")
    } else if unquoted.contains(['“', '‘']) {
        Some("the line has curly quotes: use straight ones")
    } else {
        None
    }
}

/// `web_port` is the `PORT` of `.env`, which foreman gives to the first process.
pub(super) fn entries(
    processes: &[Process<'_>],
    scripts: Scripts<'_>,
    ports: Ports,
    web_port: Option<u16>,
) -> Vec<Entry> {
    let release = processes.iter().map(|process| &process.name).find(|name| name.as_str() == "release");
    let (mut entries, mut databases) = (Vec::new(), Vec::new());
    for Process { name, command } in processes {
        if Some(name) == release {
            let mut step = entry::of_line(name.clone(), command, &Program::Other, Kind::Step, ports);
            step.comments.push("As on Heroku, it has to succeed before the others start.".into());
            entries.push(step);
            continue;
        }
        let program = program::of_line(command, scripts);
        // A release is mostly a migration, so it has to wait for a database of the same file.
        let comes_first = release.is_some() && program.is_database();
        let is_worker = WORKER_NAMES.iter().any(|word| name.as_str().to_lowercase().contains(word));
        let listens = name.as_str() == "web" || comes_first || (entry::mentions_port(command) && !is_worker);
        let kind = if listens { Kind::Server } else { Kind::Worker };
        let mut entry = entry::of_line(name.clone(), command, &program, kind, ports);
        if name.as_str() == "web" {
            entry.port = entry.port.or(web_port);
        }
        if comes_first {
            databases.push(name.clone());
        } else {
            entry.needs.extend(release.cloned());
        }
        entries.push(entry);
    }
    if let Some(step) = entries.iter_mut().find(|entry| entry.kind == Kind::Step) {
        step.needs = databases;
    }
    entries
}
