//! Tenure's hooks in a client's JSON settings.

use std::path::Path;

use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject};
use regex_lite::Regex;

use super::Hook;
use super::json::check_single;
use crate::agents::client::{Client, EventKind};
use crate::agents::hook_line;

pub(super) fn add(client: Client, settings: &CstObject, command: &str) -> Result<Vec<Hook>, String> {
    check_single(settings, "hooks")?;
    let events = settings.object_value_or_create("hooks").ok_or("its \"hooks\" is not an object")?;
    let mut added = Vec::new();
    for &(event, kind) in client.events() {
        check_single(&events, event)?;
        let groups = events.array_value_or_create(event).ok_or_else(|| format!("its \"{event}\" is not an array"))?;
        if !ours_in(client, &groups).iter().any(|(group, ..)| !kind.is_about_a_tool() || matches_shell(client, group)) {
            groups.append(group(client, kind, command));
            added.push(Hook { event: event.into(), command: command.into() });
        }
    }
    Ok(added)
}

fn matches_shell(client: Client, group: &CstObject) -> bool {
    let matcher = group.get("matcher").and_then(|it| it.value()?.as_string_lit()?.decoded_value().ok());
    let Some(matcher) = matcher.filter(|matcher| !["", "*"].contains(&matcher.as_str())) else { return true };
    // Clients differ in whether a part of the name is enough, so only a match of the whole name is relied on.
    Regex::new(&format!("^(?:{matcher})$")).is_ok_and(|pattern| pattern.is_match(client.shell_tool()))
}

/// Whether it names Tenure by a path where there is none any more.
pub(super) fn has_lost_program(client: Client, hook: &Hook) -> bool {
    let Some(program) = hook_line::program_of(&hook.command, client) else { return false };
    // The shell may expand a part of the path.
    Path::new(&program).is_absolute() && !program.contains(['$', '*']) && !Path::new(&program).exists()
}

fn group(client: Client, kind: EventKind, command: &str) -> CstInputValue {
    let hook = CstInputValue::Object(vec![
        ("type".into(), "command".into()),
        ("command".into(), command.into()),
        ("timeout".into(), CstInputValue::Number(client.timeout(kind).to_string())),
    ]);
    let mut fields = Vec::new();
    if kind.is_about_a_tool() {
        fields.push(("matcher".into(), client.shell_tool().into()));
    }
    fields.push(("hooks".into(), CstInputValue::Array(vec![hook])));
    CstInputValue::Object(fields)
}

/// Each hook of ours under one event, with its group and its command.
fn ours_in(client: Client, groups: &CstArray) -> Vec<(CstObject, CstNode, String)> {
    let command_of = |hook: &CstNode| hook.as_object()?.get("command")?.value()?.as_string_lit()?.decoded_value().ok();
    let is_ours = |command: &String| {
        let Some(program) = hook_line::program_of(command, client) else { return false };
        let name = program.rsplit(std::path::is_separator).next().unwrap_or_default();
        name.strip_suffix(std::env::consts::EXE_SUFFIX).unwrap_or(name) == "tenure"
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
pub(super) fn remove(client: Client, settings: &CstObject, is_unwanted: impl Fn(&Hook) -> bool) -> Vec<Hook> {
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
