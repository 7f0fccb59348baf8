//! What a shell line runs, as far as its text and the scripts that it calls tell. Nothing is run.

use super::framework::{Server, value_of};
use crate::model::shell::{self, Simple};
use crate::model::text::{base_name, shell_line};

/// Scripts call each other, perhaps in a circle. These two limits bound the search.
const MAX_DEPTH: usize = 3;
const MAX_COMMANDS: usize = 6;

pub(super) const PACKAGE_MANAGERS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];
/// Words that may come before the program that matters, as in `uv run python -m uvicorn`.
const LAUNCHERS: [&str; 16] = [
    "bundle",
    "cross-env",
    "dlx",
    "dotenv",
    "dotenvx",
    "exec",
    "hatch",
    "node",
    "pdm",
    "pipenv",
    "poetry",
    "ruby",
    "run",
    "run-script",
    "uv",
    "x",
];
const FOLDER_FLAGS: [&str; 4] = ["--prefix", "--cwd", "--dir", "-C"];
const WORKSPACE_FLAGS: [&str; 9] =
    ["-r", "--recursive", "--parallel", "--filter", "-F", "-w", "--workspace", "--workspaces", "-ws"];
/// The other flags of launchers that take a value.
const VALUE_FLAGS: [&str; 7] = ["--with", "--project", "--directory", "--env-file", "-e", "-f", "--require"];
const RUNNERS: [&str; 7] = ["concurrently", "lerna", "npm-run-all", "npm-run-all2", "nx", "run-p", "turbo"];
const BUILDERS: [&str; 9] = ["babel", "esbuild", "rollup", "sass", "tailwindcss", "tsc", "tsdown", "tsup", "unbuild"];
const DATABASES: [&str; 7] = ["mariadbd", "memcached", "mongod", "mysqld", "postgres", "redis-server", "valkey-server"];
/// Stands for an argument that is added at the end of a line.
const ADDED: &str = "tenure-added-argument";

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Program {
    Server(Server),
    /// It starts several scripts at once, as Turborepo and `concurrently` do.
    Several,
    /// It builds files again and again, and does not listen.
    Builder,
    Database,
    /// Some other script or tool of a Node project.
    Node,
    Other,
}

impl Program {
    pub fn is_database(&self) -> bool {
        *self == Self::Database || matches!(self, Self::Server(server) if server.framework.is_database())
    }
}

pub(in crate::api) fn names_a_database(line: &str) -> bool {
    line.split_whitespace().any(|word| DATABASES.contains(&base_name(word)))
}

/// Gives the text of a script, from a folder that is relative to the line's own and the script's name.
pub(super) type Scripts<'a> = &'a dyn Fn(&str, &str) -> Option<String>;

pub(super) fn of_line(line: &str, scripts: Scripts<'_>) -> Program {
    in_folder(line, ".", scripts, 0)
}

fn in_folder(line: &str, folder: &str, scripts: Scripts<'_>, depth: usize) -> Program {
    let (mut folder, mut found) = (folder.to_owned(), Program::Other);
    let commands = shell::commands(line);
    for (index, command) in commands.iter().enumerate().skip(commands.len().saturating_sub(MAX_COMMANDS)) {
        if command.program() == "cd" {
            folder = format!("{folder}/{}", command.texts().next().unwrap_or("."));
            continue;
        }
        let mut program = of_command(command, &folder, scripts, depth);
        if let Program::Server(server) = &mut program {
            // The `vite` of Vite Ruby takes other flags, and Rails expects it at the port in its own config.
            if line.contains("bundle exec vite") || line.split(' ').any(|it| it.trim_start_matches("./") == "bin/vite")
            {
                continue;
            }
            if index + 1 < commands.len() || !passes_arguments_on(line, command) {
                server.port_arguments = None;
            }
        }
        let has_background = line.replace("&&", "").replace(">&", "").contains('&');
        found = match (found, program) {
            // A line such as `redis-server & node app.js` is the app's.
            (earlier, later) if earlier.is_database() && !matches!(later, Program::Builder) => later,
            (_, Program::Server(server)) => Program::Server(server),
            (earlier @ (Program::Server(_) | Program::Several), _) | (earlier @ Program::Node, Program::Other) => {
                earlier
            }
            // What runs beside it may listen.
            (_, Program::Builder) if has_background => Program::Node,
            (_, program) => program,
        };
    }
    found
}

/// Whether a word that is added to the line becomes an argument of its last command. After a comment or a `&` it does
/// not.
fn passes_arguments_on(line: &str, last: &Simple) -> bool {
    let longer = shell::commands(&format!("{line} {ADDED}"));
    longer.last().is_some_and(|now| now.program() == last.program() && now.texts().eq(last.texts().chain([ADDED])))
}

fn of_command(command: &Simple, folder: &str, scripts: Scripts<'_>, depth: usize) -> Program {
    let words: Vec<&str> = [command.program()].into_iter().chain(command.texts()).collect();
    let at = end_of_launchers(&words);
    let launchers = &words[..at];
    let manager = launchers.iter().map(|word| base_name(word)).find(|name| PACKAGE_MANAGERS.contains(name));
    let is_node = manager.is_some() || launchers.iter().any(|word| base_name(word) == "node");
    let [name, arguments @ ..] = &words[at..] else { return if is_node { Program::Node } else { Program::Other } };
    if let Some(manager) = manager {
        // npm also takes its own flags after the script's name.
        let flags = if manager == "npm" { words.split(|word| *word == "--").next().unwrap_or(&[]) } else { launchers };
        let is_for_workspace = |word: &&str| WORKSPACE_FLAGS.contains(&word.split('=').next().unwrap_or(word));
        if *name == "workspaces" || flags.iter().any(is_for_workspace) {
            return Program::Several;
        }
        let folder = value_of(flags, &FOLDER_FLAGS).map_or(folder.into(), |inner| format!("{folder}/{inner}"));
        if depth < MAX_DEPTH
            && let Some(script) = scripts(&folder, name)
        {
            return of_script(manager, &script, arguments, |line| in_folder(line, &folder, scripts, depth + 1));
        }
    }
    of_program(base_name(name), arguments, is_node)
}

/// The index of the first word that is no launcher, flag or variable.
pub(super) fn end_of_launchers(words: &[&str]) -> usize {
    let mut at = 0;
    while let Some(word) = words.get(at) {
        let name = base_name(word);
        let is_launcher = PACKAGE_MANAGERS.contains(&name) || LAUNCHERS.contains(&name) || name.starts_with("python");
        if FOLDER_FLAGS.contains(word) || VALUE_FLAGS.contains(word) {
            at += 2;
        } else if is_launcher || word.starts_with('-') || word.contains('=') {
            at += 1;
        } else {
            return at;
        }
    }
    words.len()
}

/// A package manager adds its remaining arguments to the script. npm does so only with those after a `--`.
fn of_script(manager: &str, script: &str, arguments: &[&str], of_line: impl Fn(&str) -> Program) -> Program {
    let dashes = arguments.iter().position(|word| *word == "--");
    let passed = match dashes {
        Some(at) => &arguments[at + 1..],
        None if manager == "npm" => &[],
        None => arguments,
    };
    match of_line(format!("{script} {}", shell_line(passed)).trim_end()) {
        Program::Server(mut server) => {
            if manager == "npm" && dashes.is_none() {
                server.port_arguments = server.port_arguments.map(|arguments| format!("-- {arguments}"));
            }
            Program::Server(server)
        }
        Program::Other => Program::Node,
        program => program,
    }
}

fn of_program(name: &str, arguments: &[&str], is_node: bool) -> Program {
    let also_serves = arguments.iter().any(|word| word.starts_with("--serve") || word.starts_with("--onSuccess"));
    if let Some(server) = Server::recognise(name, arguments) {
        Program::Server(server)
    } else if RUNNERS.contains(&name) {
        Program::Several
    } else if (BUILDERS.contains(&name) && !also_serves) || (name == "vite" && arguments.contains(&"build")) {
        Program::Builder
    } else if DATABASES.contains(&name) {
        Program::Database
    } else if is_node {
        Program::Node
    } else {
        Program::Other
    }
}
