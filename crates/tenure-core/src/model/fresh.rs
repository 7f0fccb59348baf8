//! Whether a running service is what is on disk now, and what to do if it is not.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::names::Name;
use super::origin::Tracked;

/// Files that differ. Only the first few are named.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Files {
    first: Vec<String>,
    count: usize,
    /// None of them was there before, and git does not track them. A server's own logs and data are such.
    #[serde(skip)]
    pub are_all_new: bool,
}

impl Files {
    const NAMED: usize = 2;

    pub fn add(&mut self, path: &str) {
        if self.first.len() < Self::NAMED {
            self.first.push(path.into());
        }
        self.count += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

/// " (a.py, b.py and 3 more)", or nothing if the files are not known.
impl fmt::Display for Files {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return Ok(());
        }
        match self.count.saturating_sub(self.first.len()) {
            0 => write!(out, " ({})", self.first.join(", ")),
            more => write!(out, " ({} and {more} more)", self.first.join(", ")),
        }
    }
}

/// A difference between a running generation and the disk.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Change {
    /// These keys of `tenure.toml`, or flags of `serve`.
    Definition(Vec<String>),
    /// This service, whose address it was given, now has another.
    Address(Name),
    /// The folder that it runs in is no longer the one at its path.
    Folder,
    Sources(Files),
    /// It declares no sources, so any file of its worktree may matter.
    Worktree(Files),
    /// This step, which may make what it runs, has run again for other inputs.
    Step(Name),
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Definition(keys) => write!(out, "its definition has changed ({})", keys.join(", ")),
            Self::Address(other) => write!(out, "the address of {other} has changed"),
            Self::Step(step) => write!(out, "{step} has run again since its start"),
            Self::Folder => write!(out, "its folder has been replaced or moved"),
            Self::Sources(files) => write!(out, "its sources have changed{files}"),
            Self::Worktree(files) => write!(out, "the worktree has changed{files}"),
        }
    }
}

/// Why a change could have been missed.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Doubt {
    /// This needs no warning, as when the service declares no sources and is outside git.
    Ordinary,
    /// Its declared sources can't all be read.
    Sources(String),
    /// This step of its own declares no sources, and last ran before these files changed.
    Step(Name, Files),
    Other(String),
}

/// How firmly the caller wants the service to be fresh.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Demand {
    /// Restart it only if it has `sources` or `reloads`.
    IfDeclared,
    /// Restart it if it is known to be stale, as when a service that it refers to has been moved.
    IfChanged,
    /// `with --fresh`: restart it unless it is known to be fresh.
    Fresh,
    /// `tenure restart`.
    Restart,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Remedy {
    Keep,
    /// Its keeper starts the next generation, with the first start's command and variables.
    Restart,
    /// The caller stops it and starts it anew, because a keeper never takes a new definition.
    Replace,
}

/// What a comparison of a service with the disk has shown.
#[derive(Debug, Clone, Default)]
pub(crate) struct Findings {
    /// As its definition has it now.
    pub tracked: Tracked,
    pub changes: Vec<Change>,
    pub doubts: Vec<Doubt>,
    /// It has a definition that can't be compared with the one that it was started from.
    pub may_be_redefined: bool,
    /// Its file has `scope = "worktree"`, so a changed definition restarts it even if it declares nothing.
    pub follows_definition: bool,
    /// It is of a Procfile or a `dev` script, which has no place for `sources` or `reloads`.
    pub has_no_config: bool,
}

impl Findings {
    /// The value of `attribution[].fresh`.
    pub fn fresh(&self) -> Option<bool> {
        // A service that declares nothing may have reloaded the worktree's changes by itself.
        if self.changes.iter().any(|change| !matches!(change, Change::Worktree(_) | Change::Step(_))) {
            Some(false)
        } else if self.changes.is_empty() && self.doubts.is_empty() && !self.tracked.reloads {
            Some(true)
        } else {
            None
        }
    }

    pub fn remedy(&self, demand: Demand) -> Remedy {
        let is_redefined = |change: &Change| matches!(change, Change::Definition(_) | Change::Address(_));
        let is_due = match demand {
            Demand::IfDeclared if self.tracked.is_declared() => !self.changes.is_empty(),
            Demand::IfDeclared => self.follows_definition && self.changes.iter().any(is_redefined),
            Demand::IfChanged => !self.changes.is_empty(),
            Demand::Fresh => !self.changes.is_empty() || !self.doubts.is_empty(),
            Demand::Restart => true,
        };
        if !is_due {
            Remedy::Keep
        } else if self.may_be_redefined || self.changes.iter().any(is_redefined) {
            Remedy::Replace
        } else {
            Remedy::Restart
        }
    }

    /// Drops the changes, so that no warning names them. The service is still not known to be fresh.
    pub fn forget_changes(&mut self) {
        self.changes.clear();
        self.doubts.push(Doubt::Ordinary);
    }

    /// For a service that has just started. It has probably written the files that are new since its steps ran, so no
    /// warning names those. It is still not known to be fresh.
    pub fn excuse_new_files_since_steps(&mut self) {
        for doubt in &mut self.doubts {
            if matches!(doubt, Doubt::Step(_, files) if files.are_all_new) {
                *doubt = Doubt::Ordinary;
            }
        }
    }

    /// What has to come before advice to declare something.
    fn way_to_declare(&self) -> &'static str {
        if self.has_no_config { "run `tenure init` and " } else { "" }
    }

    /// What has changed, in words. `None` if nothing has.
    pub fn describe_changes(&self) -> Option<String> {
        let changes: Vec<String> = self.changes.iter().map(Change::to_string).collect();
        if changes.is_empty() { None } else { Some(changes.join(", and ")) }
    }

    /// Why its declared sources can't be vouched for.
    pub fn doubt_about_sources(&self) -> Option<&str> {
        self.doubts.iter().find_map(|doubt| match doubt {
            Doubt::Sources(why) => Some(why.as_str()),
            Doubt::Ordinary | Doubt::Step(..) | Doubt::Other(_) => None,
        })
    }
}

/// The lines that warn of services which are left as they are. Those with the same cause share a line.
pub(crate) fn warnings(services: &[(Name, Findings)]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut causes: Vec<(String, &Findings, Vec<&str>)> = Vec::new();
    for (name, findings) in services {
        for doubt in &findings.doubts {
            match doubt {
                Doubt::Sources(why) | Doubt::Other(why) => {
                    lines.push(format!("cannot tell whether {name} is fresh: {why}"));
                }
                Doubt::Step(step, files) if findings.changes.is_empty() => lines.push(format!(
                    "{name} may be stale: the worktree has changed since {step} ran{files}. \
                     Use `with --fresh`, {}give {step} its `sources`, or have git ignore what is only output",
                    findings.way_to_declare()
                )),
                Doubt::Step(..) | Doubt::Ordinary => {}
            }
        }
        let Some(cause) = findings.describe_changes() else { continue };
        let is_of_worktree = matches!(findings.changes[..], [Change::Worktree(_)]);
        match causes.iter_mut().find(|(known, ..)| is_of_worktree && *known == cause) {
            Some((.., names)) => names.push(name.as_str()),
            None => causes.push((cause, findings, vec![name.as_str()])),
        }
    }
    for (cause, findings, names) in causes {
        let (subject, name) = (names.join(", "), if names.len() == 1 { names[0] } else { "NAME" });
        let state = if findings.fresh() == Some(false) { "is stale" } else { "may be stale" };
        let lasting = if findings.tracked.is_declared() {
            String::new()
        } else {
            format!(", or {}declare `sources` or `reloads`", findings.way_to_declare())
        };
        lines.push(format!("{subject} {state}: {cause}. Use `tenure restart {name}` or `with --fresh`{lasting}"));
    }
    lines
}

#[cfg(test)]
mod tests;
