//! The scripts of a `package.json` that an entry runs. They decide what it is as much as its own line does.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use super::outline::{Entry, Runs};
use super::package::Package;
use super::{PACKAGE, program};
use crate::model::error::{Error, Result};
use crate::model::text::base_name;
use crate::model::{glob, shell};

/// A script that an entry is known to run.
pub(super) struct Called {
    /// The folder of its package, relative to the project's.
    folder: String,
    name: String,
    package: Package,
}

/// `root` is the project's folder.
pub(super) fn called_by(entry: &Entry, root: &Path) -> Vec<Called> {
    let Runs::Command(line) = &entry.runs else { return Vec::new() };
    let called = RefCell::new(Vec::new());
    program::of_line(line, &|inner, name| {
        let folder = format!("{}/{inner}", entry.cwd.as_deref().unwrap_or("."));
        let package = Package::read(&root.join(&folder)).ok()??;
        let text = package.script(name)?.to_owned();
        called.borrow_mut().push(Called { folder, name: name.into(), package });
        Some(text)
    });
    called.into_inner()
}

/// The text of these scripts and of all that they may call, for a comparison.
pub(super) fn text_of(called: &[Called]) -> String {
    let mut text = String::new();
    for Called { name, package, .. } in called {
        for (name, script) in reachable(package, name) {
            text.extend([name, "\0", script, "\0"]);
        }
    }
    text
}

/// A script counts as called if one of the others has its name as a word, or a pattern such as `dev:*` for it. That
/// covers `run-p` and `concurrently`, and at worst costs a restart.
pub(super) fn reachable<'a>(package: &'a Package, first: &str) -> BTreeMap<&'a str, &'a str> {
    let (mut others, mut found): (BTreeMap<_, _>, _) = (package.scripts().collect(), BTreeMap::new());
    let mut wanted = vec![first.to_owned()];
    while let Some(word) = wanted.pop() {
        if let Some((start, _)) = word.split_once('*') {
            let matching = others.range(start..).take_while(|(name, _)| name.starts_with(start));
            wanted.extend(matching.map(|(name, _)| name.to_string()).filter(|name| !name.contains('*')));
        } else if let Some((name, script)) = others.remove_entry(word.as_str()) {
            found.insert(name, script);
            wanted.extend([format!("pre{name}"), format!("post{name}")]);
            for word in script.split(|c: char| c.is_whitespace() || "\"'`;&|()\\".contains(c)) {
                let short = word.split_once(':').filter(|(manager, _)| program::PACKAGE_MANAGERS.contains(manager));
                wanted.push(short.map_or(word, |(_, name)| name).into());
            }
        }
    }
    found
}

/// Globs for the files that hold these scripts.
pub(super) fn sources_of(called: &[Called]) -> Vec<String> {
    let mut globs = Vec::new();
    for Called { folder, .. } in called {
        let mut parts = Vec::new();
        for part in folder.split('/').chain([PACKAGE]).filter(|part| !["", "."].contains(part)) {
            if part == ".." && parts.last().is_some_and(|last| *last != "..") {
                parts.pop();
            } else {
                parts.push(part);
            }
        }
        let path = parts.join("/").replace(['*', '[', ']', '{', '}', '!', '\\'], "?");
        if glob::check(&path).is_ok() && !globs.contains(&path) {
            globs.push(path);
        }
    }
    globs
}

/// Refuses an entry that calls `tenure up`. That call would wait for the one that has started it.
pub(super) fn check_for_up(entry: &Entry, called: &[Called], file: &Path) -> Result<()> {
    let own = if let Runs::Command(line) = &entry.runs { Some(line.as_str()) } else { None };
    let mut lines = called.iter().filter_map(|it| it.package.script(&it.name)).chain(own);
    if lines.any(calls_up) {
        return Err(Error::usage(format!(
            "{}: {} calls `tenure up`, which would start it again and wait for itself; put the server's own command \
             in a Procfile or a tenure.toml",
            file.display(),
            entry.name
        )));
    }
    Ok(())
}

fn calls_up(line: &str) -> bool {
    shell::commands(line).iter().any(|command| {
        let words: Vec<_> = [command.program()].into_iter().chain(command.texts()).collect();
        match words[program::end_of_launchers(&words)..] {
            [name, "up", ..] | [name, "--session", _, "up", ..] => base_name(name) == "tenure",
            _ => false,
        }
    })
}
