//! Putting Tenure's hooks into a client's settings, and taking them out.
//!
//! The file is edited as a syntax tree, so that all else in it keeps its order, spelling and comments.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde::Serialize;
use tenure_core::api::caller::worktree;
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_sys::log::LogFailure;
use tenure_sys::{fd, files, shell};

use super::client::{Client, EventKind};
use super::hook_line;

const MAX_FILE: u64 = 4 << 20;
/// Some editors on Windows start a file with this. It is no part of the JSON, and is kept.
const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(crate) struct Request {
    pub client: Client,
    /// The user's settings instead of the project's.
    pub user: bool,
    pub undo: bool,
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Change {
    pub file: String,
    pub added: Vec<Hook>,
    pub removed: Vec<Hook>,
    pub written: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct Hook {
    pub event: String,
    pub command: String,
}

pub(crate) fn init(request: &Request) -> Result<Change> {
    let client = request.client;
    let folder = if request.user {
        client.user_folder().ok_or_else(|| Error::usage("there is no home folder: set HOME"))?
    } else {
        worktree().join(client.folder())
    };
    let path = folder.join(client.settings_file());
    let untouched =
        |why: String| Error::usage(format!("{} was left as it is: {why}. Mend it, and run this again", path.display()));
    let text = read(&path).map_err(|error| untouched(error.to_string()))?;
    let (mark, text) = text.split_at(if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 });
    let root = parse(client, text).map_err(untouched)?;
    let mut change = Change { file: path.to_string_lossy().into_owned(), ..Change::default() };
    let settings = root.object_value_or_create().ok_or_else(|| untouched("it is not a JSON object".into()))?;
    if request.undo {
        change.removed = remove(client, &settings, |_| true);
    } else {
        let is_unusable = |hook: &Hook| shell::HOOKS_MAY_RUN_IN_POWERSHELL && hook_line::needs_sh(&hook.command);
        change.removed = remove(client, &settings, is_unusable);
        change.added = add(client, &settings, &hook_command(client)?).map_err(untouched)?;
    }
    if !(request.dry_run || change.added.is_empty() && change.removed.is_empty()) {
        write(&path, &format!("{mark}{root}")).cannot(format_args!("write {}", path.display()))?;
        change.written = true;
    }
    Ok(change)
}

/// A project's settings are shared, so they name no path where `PATH` will do.
fn hook_command(client: Client) -> Result<String> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let is_on_path = std::env::split_paths(&search_path)
        .any(|folder| folder.join("tenure").with_extension(std::env::consts::EXE_EXTENSION).is_file());
    let program = if is_on_path {
        "tenure".into()
    } else {
        std::env::current_exe().cannot("find this program")?.to_string_lossy().into_owned()
    };
    Ok(hook_line::new(&program, client, shell::HOOKS_MAY_RUN_IN_POWERSHELL))
}

fn read(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(text),
        Ok(found) if !found.is_file() => Err(io::Error::other("it is not a regular file")),
        Ok(found) if found.len() > MAX_FILE => Err(io::Error::other("it is larger than 4 MiB")),
        _ => {
            File::open(path)?.read_to_string(&mut text)?;
            Ok(text)
        }
    }
}

/// Accepts what the client itself does: JSON, which for Gemini CLI may have comments.
fn parse(client: Client, text: &str) -> Result<CstRootNode, String> {
    let options = ParseOptions {
        allow_comments: client == Client::Gemini,
        allow_loose_object_property_names: false,
        allow_trailing_commas: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    CstRootNode::parse(text, &options).map_err(|error| format!("it is not valid JSON ({error})"))
}

/// Clients read the last of two equal keys, and the editor would change the first.
fn check_single(object: &CstObject, key: &str) -> Result<(), String> {
    let count = object.properties().iter().filter(|property| property.decoded_name().as_deref() == Some(key)).count();
    if count > 1 { Err(format!("it has the key \"{key}\" twice")) } else { Ok(()) }
}

fn add(client: Client, settings: &CstObject, command: &str) -> Result<Vec<Hook>, String> {
    check_single(settings, "hooks")?;
    let events = settings.object_value_or_create("hooks").ok_or("its \"hooks\" is not an object")?;
    let mut added = Vec::new();
    for &(event, kind) in client.events() {
        check_single(&events, event)?;
        let groups = events.array_value_or_create(event).ok_or_else(|| format!("its \"{event}\" is not an array"))?;
        if ours_in(client, &groups).is_empty() {
            groups.append(group(client, kind, command));
            added.push(Hook { event: event.into(), command: command.into() });
        }
    }
    Ok(added)
}

fn group(client: Client, kind: EventKind, command: &str) -> CstInputValue {
    let hook = CstInputValue::Object(vec![
        ("type".into(), "command".into()),
        ("command".into(), command.into()),
        ("timeout".into(), CstInputValue::Number(client.timeout(kind).to_string())),
    ]);
    let mut fields = Vec::new();
    if matches!(kind, EventKind::BeforeShell | EventKind::AfterShell) {
        fields.push(("matcher".into(), client.shell_tool().into()));
    }
    fields.push(("hooks".into(), CstInputValue::Array(vec![hook])));
    CstInputValue::Object(fields)
}

/// Each hook of ours under one event, with its group and its command.
fn ours_in(client: Client, groups: &CstArray) -> Vec<(CstObject, CstNode, String)> {
    let command_of = |hook: &CstNode| hook.as_object()?.get("command")?.value()?.as_string_lit()?.decoded_value().ok();
    let is_ours = |command: &String| {
        let program = hook_line::without_ending(command).strip_suffix(&format!(" hook {client}"));
        let name = program.and_then(|program| program.trim_end_matches('\'').rsplit(std::path::is_separator).next());
        name.is_some_and(|name| name.strip_suffix(std::env::consts::EXE_SUFFIX).unwrap_or(name) == "tenure")
    };
    let mut ours = Vec::new();
    for group in groups.elements().iter().filter_map(CstNode::as_object) {
        for hook in group.array_value("hooks").map(|hooks| hooks.elements()).unwrap_or_default() {
            if let Some(command) = command_of(&hook)
                && is_ours(&command)
            {
                ours.push((group.clone(), hook, command));
            }
        }
    }
    ours
}

/// Removes those of Tenure's hooks that are unwanted, and every group, event or `hooks` object that this leaves empty.
fn remove(client: Client, settings: &CstObject, is_unwanted: impl Fn(&Hook) -> bool) -> Vec<Hook> {
    let Some(events) = settings.object_value("hooks") else { return Vec::new() };
    let mut removed = Vec::new();
    for event in events.properties() {
        let Some(groups) = event.array_value() else { continue };
        let before = removed.len();
        for (group, hook, command) in ours_in(client, &groups) {
            let found = Hook { event: event.decoded_name().unwrap_or_default(), command };
            if !is_unwanted(&found) {
                continue;
            }
            removed.push(found);
            hook.remove();
            if group.array_value("hooks").is_some_and(|hooks| hooks.elements().is_empty()) {
                group.remove();
            }
        }
        if removed.len() > before && groups.elements().is_empty() {
            event.remove();
        }
    }
    if let Some(property) = settings.get("hooks")
        && !removed.is_empty()
        && events.properties().is_empty()
    {
        property.remove();
    }
    removed
}

/// Replaces the file atomically, through any link, and keeps its owner and mode. A file that would hold only `{}` is
/// removed.
fn write(path: &Path, text: &str) -> io::Result<()> {
    let is_link = path.is_symlink();
    let target: PathBuf = if is_link { fs::canonicalize(path)? } else { path.into() };
    let old = fs::metadata(&target).ok();
    if old.is_some() && !fd::may_write(&target) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let folder = target.parent().unwrap_or(Path::new("."));
    if !is_link && text.split_whitespace().collect::<String>() == "{}" {
        fs::remove_file(&target)?;
        // The folder goes too if it is now empty. It usually holds other files, so a failure is expected.
        fs::remove_dir(folder).ok();
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    let draft = folder.join(format!(".tenure-{:016x}", tenure_sys::random()));
    let written = files::create_like(&draft, old.as_ref()).and_then(|mut file| {
        file.write_all(text.as_bytes())?;
        file.sync_data().and_then(|()| files::rename(&draft, &target))
    });
    if written.is_err() {
        fs::remove_file(&draft).log_failure();
    }
    written
}
