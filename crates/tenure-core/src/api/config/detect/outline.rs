//! The services that were found, and the `tenure.toml` that says the same.

use crate::model::names::Name;
use crate::model::text::printable;

const HEADER: &str = "\
# `tenure up` starts these services, and `tenure down` stops them.
# Each gets a free port, as $PORT and as {port}. Tell one where another is with env = { API_URL = \"{NAME.url}\" }.

# You and your coding agents share one stack in each worktree.
scope = \"worktree\"
";

const ENV_FILE: &str = "
# To share one file between worktrees, write \"{main}/.env\".
env_file = [{ path = \".env\", required = false }]
";

const EXAMPLE: &str = "
# [services.web]
# command = \"python3 -m http.server {port} --bind 127.0.0.1\"
";

#[derive(Debug, Default)]
pub struct Outline {
    pub entries: Vec<Entry>,
    /// What was left out, and why.
    pub notes: Vec<String>,
    pub(super) reads_env_file: bool,
}

/// One `[services.NAME]` table.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub name: Name,
    pub runs: Runs,
    pub kind: Kind,
    /// The lines of the comment above its keys.
    pub comments: Vec<String>,
    pub cwd: Option<String>,
    pub needs: Vec<Name>,
    pub port: Option<u16>,
    pub url: Option<&'static str>,
    pub reloads: bool,
    pub sources: Vec<String>,
    /// It is known not to take the port that it is offered.
    pub has_fixed_port: bool,
    pub is_python: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Runs {
    /// A shell line, in which `{port}` is filled in.
    Command(String),
    Compose(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// It is ready once it listens.
    Server,
    /// It runs on, and may never listen.
    Worker,
    Step,
}

impl Entry {
    pub fn new(name: Name, runs: Runs, kind: Kind) -> Self {
        Self {
            name,
            runs,
            kind,
            comments: Vec::new(),
            cwd: None,
            needs: Vec::new(),
            port: None,
            url: None,
            reloads: false,
            sources: Vec::new(),
            has_fixed_port: false,
            is_python: false,
        }
    }

    fn to_toml(&self) -> String {
        let name = self.name.as_str();
        let key = if name.contains('.') { quoted(name) } else { name.into() };
        let mut lines = vec![String::new(), format!("[services.{key}]")];
        lines.extend(self.comments.iter().map(|text| comment(text)));
        lines.push(match &self.runs {
            Runs::Command(line) => format!("command = {}", quoted(line)),
            Runs::Compose(service) => format!("compose = {}", quoted(service)),
        });
        if let Some(cwd) = &self.cwd {
            lines.push(format!("cwd = {}", quoted(cwd)));
        }
        match self.kind {
            Kind::Server => {}
            Kind::Worker => lines.push("ready = \"none\"  # remove this if it listens on a port".into()),
            Kind::Step => lines.push("oneshot = true".into()),
        }
        if let Some(port) = self.port {
            lines.push(format!("port = {port}  # if it is free"));
        }
        if let Some(url) = self.url {
            lines.push(format!("url = {}", quoted(url)));
        }
        if self.reloads {
            lines.push("reloads = true  # it follows its own files".into());
        }
        if !self.sources.is_empty() {
            let sources: Vec<_> = self.sources.iter().map(|glob| quoted(glob)).collect();
            lines.push(format!("sources = [{}]  # but not its script", sources.join(", ")));
        }
        if self.is_python {
            lines.push("env = { PYTHONUNBUFFERED = \"1\" }  # so that its output reaches the log at once".into());
        }
        if !self.needs.is_empty() {
            let needs: Vec<_> = self.needs.iter().map(|need| quoted(need.as_str())).collect();
            lines.push(format!("needs = [{}]", needs.join(", ")));
        }
        lines.join("\n") + "\n"
    }
}

impl Outline {
    pub fn has(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.name.as_str() == name)
    }

    /// The valid name that is nearest to `wanted` and that no entry has.
    pub fn free_name(&self, wanted: &str) -> Name {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let tidy: String = wanted.chars().map(|c| if is_allowed(c) { c } else { '-' }).take(56).collect();
        let base = match tidy.trim_matches(|c: char| !c.is_ascii_alphanumeric()) {
            "" => "app",
            base => base,
        };
        let (mut candidate, mut number) = (base.to_owned(), 1);
        loop {
            // Text in the shape of a workload id is no name, until it has a number after it.
            if let Ok(name) = candidate.parse()
                && !self.has(&candidate)
            {
                return name;
            }
            number += 1;
            candidate = format!("{base}-{number}");
        }
    }

    pub(super) fn to_toml(&self) -> String {
        let mut text = HEADER.to_owned();
        if self.reads_env_file {
            text += ENV_FILE;
        }
        for entry in &self.entries {
            text += &entry.to_toml();
        }
        if self.entries.is_empty() {
            text += EXAMPLE;
        }
        if !self.notes.is_empty() {
            text += "\n";
        }
        for note in &self.notes {
            text += &(comment(note) + "\n");
        }
        text
    }
}

fn comment(text: &str) -> String {
    format!("# {}", printable(text))
}

/// A TOML string that is also safe to print.
fn quoted(text: &str) -> String {
    let is_printable = |text: &str| printable(text) == text;
    if text.contains(['"', '\\']) && !text.contains('\'') && is_printable(text) {
        return format!("'{text}'");
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            _ if is_printable(c.encode_utf8(&mut [0; 4])) => quoted.push(c),
            _ => quoted += &format!("\\U{:08x}", u32::from(c)),
        }
    }
    quoted + "\""
}
