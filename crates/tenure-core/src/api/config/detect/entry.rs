//! From a shell line and what it runs to a service.

use super::framework::{Framework, LOCALHOST_URL, Server, value_of};
use super::outline::{Entry, Kind, Runs};
use super::program::Program;
use crate::model::names::Name;
use crate::model::text::{base_name, shell_word};

const PYTHON_PROGRAMS: [&str; 10] =
    ["celery", "daphne", "flask", "gunicorn", "hypercorn", "pdm", "pipenv", "poetry", "streamlit", "uv"];

/// Whether a server that is recognised is made to take the offered port.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Ports {
    AsWritten,
    Offered,
}

/// `kind` counts where the program does not tell.
pub(super) fn of_line(name: Name, line: &str, program: &Program, kind: Kind, ports: Ports) -> Entry {
    let mut entry = Entry::new(name, Runs::Command(without_references(line)), kind);
    let words: Vec<_> = line.split_whitespace().collect();
    entry.is_python = words.iter().map(|word| base_name(word)).any(is_python);
    match program {
        Program::Server(server) => {
            entry.is_python |= matches!(server.framework, Framework::Django | Framework::Uvicorn);
            entry.kind = Kind::Server;
            entry.url = server.url();
            entry.reloads = server.reloads;
            if ports == Ports::Offered {
                offer_port(&mut entry, line, server);
            }
        }
        Program::Builder => entry.kind = Kind::Worker,
        Program::Database | Program::Node | Program::Other if keeps_its_port(line, &words, program) => {
            entry.has_fixed_port = true;
            entry.comments.push("Pass it {port}, or each worktree asks for the same port.".into());
        }
        Program::Node | Program::Several | Program::Database | Program::Other => {}
    }
    // It may be Next.js, behind a server of the project's own or another tool.
    if matches!(program, Program::Node | Program::Several) && kind == Kind::Server {
        entry.url = Some(LOCALHOST_URL);
    }
    entry
}

fn is_python(word: &str) -> bool {
    word.starts_with("python") || word.ends_with(".py") || PYTHON_PROGRAMS.contains(&word)
}

/// For a line that runs no known server.
fn keeps_its_port(line: &str, words: &[&str], program: &Program) -> bool {
    let names_one = value_of(words, &["--port"]).is_some_and(|it| it.parse().is_ok_and(|port: u16| port != 0));
    !mentions_port(line) && (names_one || *program == Program::Database)
}

fn offer_port(entry: &mut Entry, line: &str, server: &Server) {
    let (title, name) = (server.framework.title(), &entry.name);
    let Some(changed) = with_offered_port(line, server) else {
        entry.has_fixed_port = true;
        entry
            .comments
            .push(format!("{title}. Unless it takes $PORT or {{port}}, each worktree asks for the same port."));
        return;
    };
    entry.runs = Runs::Command(changed);
    match server.fixed_port {
        // A person opens these two in a browser. Any other is likely to be called by a service, which in a second
        // worktree would then reach the first one's.
        Some(port) if ["web", "dev"].contains(&name.as_str()) => {
            entry.port = Some(port);
            entry.comments.push(title.into());
        }
        Some(port) => {
            entry.comments.push(format!("{title}. It had port {port}: give {{{name}.url}} to what calls it."))
        }
        None if server.framework.is_database() => {
            entry.comments.push(format!("{title}. Give {{{name}.url}} to what calls it."));
        }
        None => entry.comments.push(title.into()),
    }
}

fn with_offered_port(line: &str, server: &Server) -> Option<String> {
    if without_references(line) != line {
        return None;
    }
    if let Some(number) = server.fixed_port.map(|port| port.to_string())
        && let [(at, _)] = line.match_indices(&number).collect::<Vec<_>>()[..]
    {
        return Some(format!("{}{{port}}{}", &line[..at], &line[at + number.len()..]));
    }
    match &server.port_arguments {
        Some(arguments) => Some(format!("{line} {arguments}")),
        None if mentions_port(line) => Some(line.into()),
        None => None,
    }
}

pub(super) fn mentions_port(line: &str) -> bool {
    let ends_name = |rest: &str| !rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let mut uses = ["$PORT", "${PORT", "%PORT"].into_iter().flat_map(|form| line.match_indices(form));
    uses.any(|(at, form)| ends_name(&line[at + form.len()..]))
}

/// The same shell line, with nothing in it that Tenure would fill in, such as the `{port}` of a Python string.
fn without_references(line: &str) -> String {
    let is_reference = |(at, _): (usize, &str)| {
        let rest = &line[at + 1..];
        let after = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "._-".contains(c));
        let inner = &rest[..rest.len() - after.len()];
        after.starts_with('}') && !line[..at].ends_with('$') && (inner == "port" || inner.contains('.'))
    };
    if line.match_indices('{').any(is_reference) {
        // `{port}` has no escape, so the shell is given the line in pieces, which it joins again.
        format!("eval {}", shell_word(line).replace('{', "{''"))
    } else {
        line.into()
    }
}
