//! Putting Tenure into a client's settings, and taking it out. Every file is read and checked before any is written.

mod edit;
mod file;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod hooks;
mod json;
mod opencode;
mod opt_in;
mod places;
mod setting;
mod toml;
mod undo_note;
mod warnings;

use std::path::{Path, PathBuf};

use serde::Serialize;
use tenure_core::api::caller::{Caller, worktree};
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_sys::log::LogFailure;

use self::edit::{Edit, Syntax, Wanted};
use self::setting::Setting;
use self::undo_note::UndoNote;
use super::client::Client;

pub(crate) struct Request {
    pub client: Client,
    /// The user's settings instead of the project's.
    pub user: bool,
    pub sandbox: bool,
    pub allow_reads: bool,
    pub undo: bool,
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Change {
    /// The file that has the hooks.
    pub file: String,
    pub added: Vec<Hook>,
    pub removed: Vec<Hook>,
    pub written: bool,
    pub settings: Vec<ChangedSetting>,
    /// What the settings that were asked for allow, also if the files had them already.
    pub allows: Vec<&'static str>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Hook {
    pub event: String,
    pub command: String,
}

/// Each value is text, as it reads in the file.
#[derive(Debug, Serialize)]
pub(crate) struct ChangedSetting {
    pub file: String,
    pub key: String,
    pub added: Option<String>,
    pub removed: Option<String>,
}

pub(crate) fn init(request: &Request) -> Result<Change> {
    let client = request.client;
    refuse_unsupported(request)?;
    let folder = if request.user {
        client.user_folder().ok_or_else(|| Error::usage("there is no home folder: set HOME"))?
    } else {
        worktree().join(client.folder())
    };
    let mut edits = Vec::new();
    for (path, wanted) in wanted_files(request, &folder)? {
        let edit = plan(request, &path, &wanted).map_err(|why| untouched(&path, why))?;
        edits.push((path, edit));
    }
    let mut change = Change { allows: allows(request), ..Change::default() };
    change.file = folder.join(client.settings_file()).to_string_lossy().into_owned();
    if !request.dry_run {
        change.written = write(request, &folder, &edits)?;
    }
    // Before an undo is written, the files still have all that it would remove.
    if !(request.undo && request.dry_run) {
        change.warnings = warnings::find(request);
    }
    if !request.undo {
        change.warnings.extend(places::temporary_program());
    }
    for (path, edit) in edits {
        if edit.is_left_as_edited {
            let path = path.display();
            change.warnings.push(format!("{path} is not as this release writes it, and was left: delete it yourself"));
        }
        change.added.extend(edit.added);
        change.removed.extend(edit.removed);
        for applied in edit.settings {
            let (ours, theirs) = (Some(applied.setting.written_value()), applied.was);
            let (added, removed) = if request.undo { (theirs, ours) } else { (ours, theirs) };
            let file = path.to_string_lossy().into_owned();
            change.settings.push(ChangedSetting { file, key: applied.setting.key, added, removed });
        }
    }
    Ok(change)
}

fn refuse_unsupported(request: &Request) -> Result<()> {
    let client = request.client;
    if request.sandbox && !matches!(client, Client::Claude | Client::Codex) {
        return Err(Error::usage(format!(
            "--sandbox is for claude and codex: Tenure knows no setting of {client} that keeps a server both lasting \
             and confined. `tenure init {client}` adds the hooks alone"
        )));
    }
    if request.allow_reads && client != Client::Claude {
        return Err(Error::usage(format!(
            "--allow-reads is for claude, where a rule matches one exact line and leaves it in the sandbox. \
             `tenure init {client}` adds the hooks alone"
        )));
    }
    Ok(())
}

fn allows(request: &Request) -> Vec<&'static str> {
    let mut allows = Vec::new();
    if request.sandbox && !request.undo {
        allows.extend(if request.client == Client::Claude { opt_in::CLAUDE_ALLOWS } else { opt_in::CODEX_ALLOWS });
        if request.client == Client::Codex && places::writable_state().is_none() {
            allows.push(opt_in::CODEX_STATE_STAYS_READ_ONLY);
        }
        if request.client == Client::Codex && request.user {
            allows.push(opt_in::CODEX_USER_ALLOWS);
        }
    }
    if request.allow_reads && !request.undo {
        allows.push(opt_in::READS_ALLOW);
    }
    allows
}

fn untouched(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::usage(format!("{} was left as it is: {why}. Mend it, and run this again", path.display()))
}

/// The file with the hooks, and the one with the sandbox's settings if that is another and is concerned.
fn wanted_files(request: &Request, folder: &Path) -> Result<Vec<(PathBuf, Wanted)>> {
    let (client, program) = (request.client, places::program()?);
    let path = folder.join(client.settings_file());
    let syntax = if client == Client::OpenCode { Syntax::Script } else { Syntax::Json };
    let mut main = Wanted { client, syntax, hooks: Some(program.clone()), settings: Vec::new() };
    if request.allow_reads {
        main.settings = opt_in::claude_reads();
    }
    let (other_path, other_syntax) = match client {
        // The path of the state folder is personal, and a project's other file is shared.
        Client::Claude if !request.user => (folder.join("settings.local.json"), Syntax::Json),
        Client::Codex => (folder.join("config.toml"), Syntax::Toml),
        _ => (path.clone(), syntax),
    };
    let mut settings = Vec::new();
    if request.sandbox && !request.undo {
        settings = sandbox_settings(client, &other_path, &program)?;
    }
    if other_syntax == syntax && file::resolve(&other_path) == file::resolve(&path) {
        main.settings.extend(settings);
        return Ok(vec![(path, main)]);
    }
    let is_concerned = if request.undo { !UndoNote::read(&other_path).is_empty() } else { request.sandbox };
    let mut files = vec![(path, main)];
    if is_concerned {
        files.push((other_path, Wanted { client, syntax: other_syntax, hooks: None, settings }));
    }
    Ok(files)
}

fn sandbox_settings(client: Client, path: &Path, program: &str) -> Result<Vec<Setting>> {
    if client == Client::Claude {
        return Ok(vec![opt_in::claude_sandbox(&opt_in::state_folder()?, &client.folders())?]);
    }
    let text = file::read(path).map_err(|error| untouched(path, error))?.unwrap_or_default();
    let config = toml::parse(file::split_mark(&text).1);
    config.and_then(|config| opt_in::codex_sandbox(&config, program)).map_err(|why| untouched(path, why))
}

fn plan(request: &Request, path: &Path, wanted: &Wanted) -> Result<Edit, String> {
    let current = file::read(path).map_err(|error| error.to_string())?;
    let note = UndoNote::read(path);
    if request.undo && wanted.syntax == Syntax::Script && current.as_deref().is_some_and(opencode::is_edited) {
        Ok(Edit { is_left_as_edited: true, ..Edit::default() })
    } else if request.undo {
        edit::undo(wanted, current.as_deref().unwrap_or_default(), &note)
    } else {
        edit::apply(wanted, current.as_deref(), &note)
    }
}

/// Returns whether any file has changed.
fn write(request: &Request, folder: &Path, edits: &[(PathBuf, Edit)]) -> Result<bool> {
    let changed: Vec<_> = edits.iter().filter(|(_, edit)| !edit.changes_nothing()).collect();
    for (path, _) in &changed {
        file::check_writable(path).cannot(format_args!("write {}", path.display()))?;
    }
    if !request.undo {
        if request.sandbox && request.client == Client::Claude {
            // Claude Code skips a folder that does not exist, and the sandbox could not make it.
            Caller::with_state_folder(Some(&opt_in::state_folder()?), None)?.require_state_folder()?;
        }
        // No setting is written that `--undo` would not know of. Hooks it finds without a note.
        for (path, edit) in &changed {
            let stored = edit.note.store(path);
            if edit.settings.is_empty() {
                stored.log_failure();
            } else {
                stored.cannot("note the change for --undo, in ~/.local/share/tenure")?;
            }
        }
    }
    // A folder that a variable names is the user's own, and Codex does not start without it.
    let keeps_folder = request.client.named_folder().is_some_and(|named| named == folder);
    for (path, edit) in &changed {
        let written = if edit.is_blank && !path.is_symlink() {
            if keeps_folder { std::fs::remove_file(path) } else { file::remove(path, folder) }
        } else {
            file::write(path, &edit.text)
        };
        written.cannot(format_args!("write {}", path.display()))?;
    }
    if request.undo {
        for (path, edit) in edits {
            edit.note.store(path).log_failure();
        }
    }
    Ok(!changed.is_empty())
}
