//! What `init` and `--undo` make of one file's text. Nothing here writes.

use tenure_sys::shell;

use super::setting::{Applied, Setting};
use super::undo_note::{Original, UndoNote};
use super::{Hook, file, hooks, json, opencode, toml};
use crate::agents::client::Client;
use crate::agents::hook_line;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Json,
    Toml,
    /// OpenCode's plugin, which is Tenure's from the first line to the last.
    Script,
}

/// What one file is to have.
pub(super) struct Wanted {
    pub client: Client,
    pub syntax: Syntax,
    /// The program that the hooks run, if they belong in this file.
    pub hooks: Option<String>,
    pub settings: Vec<Setting>,
}

#[derive(Default)]
pub(super) struct Edit {
    pub text: String,
    /// Nothing of the user's is left, so the file can go.
    pub is_blank: bool,
    /// It is Tenure's file with the user's edits, which an undo must not delete.
    pub is_left_as_edited: bool,
    pub added: Vec<Hook>,
    pub removed: Vec<Hook>,
    /// The settings that are applied, or for an undo, reverted.
    pub settings: Vec<Applied>,
    /// The file's note from now on.
    pub note: UndoNote,
}

impl Edit {
    pub fn changes_nothing(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty() && self.settings.is_empty()
    }
}

/// `current` is `None` if there is no file yet.
pub(super) fn apply(wanted: &Wanted, current: Option<&str>, note: &UndoNote) -> Result<Edit, String> {
    let mut edit = add_to(wanted, current.unwrap_or_default())?;
    // Settings that the user has taken out again are no longer Tenure's to undo.
    let earlier = undo(wanted, current.unwrap_or_default(), note)?;
    edit.note.settings = earlier.settings.iter().chain(&edit.settings).cloned().collect();
    let had_file = current.is_some() && !earlier.is_blank;
    let later = undo(wanted, &edit.text, &edit.note)?;
    if had_file && (later.is_blank || later.text != earlier.text) {
        edit.note.original = Some(Original::new(earlier.text, &edit.text));
    }
    Ok(edit)
}

fn add_to(wanted: &Wanted, current: &str) -> Result<Edit, String> {
    let (client, (mark, text)) = (wanted.client, file::split_mark(current));
    let mut edit = Edit::default();
    match wanted.syntax {
        Syntax::Json => {
            let root = json::parse(client, text)?;
            let object = root.object_value_or_create().ok_or("it is not a JSON object")?;
            if let Some(program) = &wanted.hooks {
                let is_for_windows = shell::HOOKS_MAY_RUN_IN_POWERSHELL;
                let is_unusable = |hook: &Hook| {
                    (is_for_windows && hook_line::needs_sh(&hook.command)) || hooks::has_lost_program(client, hook)
                };
                edit.removed = hooks::remove(client, &object, is_unusable);
                edit.added = hooks::add(client, &object, &hook_line::new(program, client, is_for_windows))?;
            }
            for setting in &wanted.settings {
                edit.settings.extend(json::apply(&object, setting)?);
            }
            edit.text = format!("{mark}{root}");
        }
        Syntax::Toml => {
            let mut document = toml::parse(text)?;
            for setting in &wanted.settings {
                edit.settings.extend(toml::apply(&mut document, setting)?);
            }
            edit.text = format!("{mark}{}", toml::print(&document, text));
        }
        Syntax::Script => {
            if !text.is_empty() && !opencode::is_ours(text) {
                return Err("Tenure did not write it".into());
            }
            edit.text = opencode::script(wanted.hooks.as_deref().unwrap_or_default());
            // Git may have changed the line ends.
            if !edit.text.lines().eq(text.lines()) {
                edit.added = opencode::hooks_in(&edit.text);
            }
        }
    }
    Ok(edit)
}

pub(super) fn undo(wanted: &Wanted, current: &str, note: &UndoNote) -> Result<Edit, String> {
    let (mark, text) = file::split_mark(current);
    let mut edit = Edit { text: current.into(), ..Edit::default() };
    let newest_first = note.settings.iter().rev();
    let (rest, blank) = match wanted.syntax {
        Syntax::Json => {
            let root = json::parse_with_comments(text)?;
            let object = root.object_value_or_create().ok_or("it is not a JSON object")?;
            edit.settings = newest_first.filter(|applied| json::revert(&object, applied)).cloned().collect();
            if wanted.hooks.is_some() {
                edit.removed = hooks::remove(wanted.client, &object, |_| true);
            }
            (root.to_string(), "{}")
        }
        Syntax::Toml => {
            let mut document = toml::parse(text)?;
            edit.settings = newest_first.filter(|applied| toml::revert(&mut document, applied)).cloned().collect();
            (toml::print(&document, text), "")
        }
        Syntax::Script => {
            if opencode::is_ours(text) {
                edit.removed = opencode::hooks_in(text);
            }
            (String::new(), "")
        }
    };
    edit.settings.reverse();
    if let Some(original) = note.original.as_ref().and_then(|original| original.text_for(current)) {
        edit.text = original.into();
    } else if !edit.changes_nothing() {
        edit.text = format!("{mark}{rest}");
        edit.is_blank = edit.text.split_whitespace().collect::<String>() == blank;
    }
    Ok(edit)
}
