//! What else in a client's settings keeps a change from working as the user expects.
//!
//! Only the user's, the project's and Claude Code's managed file are looked at, and one that can't be read is skipped.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tenure_core::api::caller::worktree;
use toml_edit::{DocumentMut, Item};

use super::opt_in::{self, CLAUDE_WRITABLE, CODEX_NETWORK, CODEX_SERVER};
use super::{Request, file, json, places, toml};
use crate::agents::claude_settings;
use crate::agents::client::Client;

/// A client's files of settings, from the one that counts most.
type Layers<T> = Vec<(PathBuf, T)>;

pub(super) fn find(request: &Request) -> Vec<String> {
    match request.client {
        Client::Claude => of_claude(request),
        Client::Codex => of_codex(request),
        Client::Gemini if !request.undo => {
            let parse = |text: &str| json::parse(Client::Gemini, text).ok()?.to_serde_value();
            let layers = read(Client::Gemini, "settings.json", parse);
            Vec::from_iter(hooks_off(&layers, "hooksConfig.enabled", false))
        }
        _ => Vec::new(),
    }
}

fn of_claude(request: &Request) -> Vec<String> {
    let layers = claude_settings::all(&worktree());
    let mut warnings = Vec::new();
    if request.undo {
        let rules = opt_in::claude_reads();
        for path in lists_with(&layers, "permissions.allow", |entry| rules.iter().any(|rule| rule.value == entry)) {
            warnings.push(format!("{} still has rules that allow Tenure's reading verbs", path.display()));
        }
        let Ok(state) = opt_in::state_folder() else { return warnings };
        for path in lists_with(&layers, CLAUDE_WRITABLE, |entry| Path::new(entry) == state) {
            warnings.push(format!("{} still lets the sandbox write to Tenure's state", path.display()));
        }
        return warnings;
    }
    warnings.extend(hooks_off(&layers, "disableAllHooks", true));
    warnings.extend(hooks_off(&claude_settings::managed(), "allowManagedHooksOnly", true));
    if request.sandbox {
        if !first(&layers, "sandbox.enabled").is_some_and(|(_, enabled)| enabled == true) {
            let advice = "the sandbox is not enabled in the settings that Tenure can see: /sandbox turns it on";
            warnings.push(advice.into());
        }
        warnings.extend(places::replaceable_program());
        for path in lists_with(&layers, "sandbox.excludedCommands", |entry| entry.starts_with("tenure")) {
            warnings.push(format!(
                "{} has tenure in excludedCommands, which can let any command out of the sandbox through `tenure run`",
                path.display()
            ));
        }
    }
    warnings
}

fn of_codex(request: &Request) -> Vec<String> {
    let layers: Layers<DocumentMut> = read(Client::Codex, "config.toml", |text| toml::parse(text).ok());
    let first = |key: &str| layers.iter().find_map(|(path, config)| Some((path.display(), toml::get(config, key)?)));
    let server = layers.iter().find_map(|(path, config)| {
        let server = toml::get(config, CODEX_SERVER).filter(|server| server.get("args").is_some())?;
        Some((path, opt_in::has_argument(server, "--sandbox")))
    });
    let mut warnings = Vec::new();
    if request.undo {
        if let Some((path, value)) = first(CODEX_NETWORK)
            && value.as_bool() == Some(true)
            && (request.sandbox || server.is_some_and(|(_, is_confined)| is_confined))
        {
            warnings.push(format!("{path} still gives the sandbox the network"));
        }
        if let Some((path, true)) = server {
            warnings.push(format!("{} still has [{CODEX_SERVER}], with --sandbox", path.display()));
        }
        // Codex merges the project's entry with the user's, so the two settings may come from different files.
        if let Some((path, false)) = server
            && let Some((approver, mode)) = first(&format!("{CODEX_SERVER}.default_tools_approval_mode"))
            && mode.as_str() == Some("approve")
        {
            warnings.push(format!(
                "{} starts `tenure mcp` without --sandbox, and {approver} approves its tools, so they run outside the \
                 sandbox without asking: remove default_tools_approval_mode there",
                path.display()
            ));
        }
        return warnings;
    }
    for key in ["features.hooks", "features.codex_hooks"] {
        if let Some((path, value)) = first(key)
            && value.as_bool() == Some(false)
        {
            warnings.push(format!("hooks are turned off by {key} in {path}, so Tenure's will not run"));
        }
    }
    if !request.sandbox {
        return warnings;
    }
    warnings.extend(places::replaceable_program());
    warnings.extend(places::writable_state());
    match first("sandbox_mode").map(|(path, mode)| (path, Item::as_str(mode))) {
        Some((path, Some("danger-full-access"))) => warnings.push(format!("the sandbox is turned off in {path}")),
        Some((path, Some("read-only"))) => {
            warnings.push(format!("the sandbox is read-only in {path}, and allows no server even with this change"));
        }
        _ => {}
    }
    if let Some((path, _)) = first("default_permissions") {
        warnings.push(format!("{path} has default_permissions, so that profile decides whether a server may listen"));
    }
    // A project's settings count for more than those that `--user` has changed.
    if request.user
        && let Some((path, false)) = server
        && !Client::Codex.user_folder().is_some_and(|folder| path.starts_with(folder))
    {
        warnings.push(format!(
            "{} starts `tenure mcp` without --sandbox, so in this project its tools run outside the sandbox, and \
             now without asking: run `tenure init codex --sandbox` here too",
            path.display()
        ));
    }
    warnings
}

/// Reads the client's files of this name.
fn read<T>(client: Client, name: &str, parse: impl Fn(&str) -> Option<T>) -> Layers<T> {
    let mut layers = Vec::new();
    for folder in client.folders() {
        let path = folder.join(name);
        if let Ok(Some(text)) = file::read(&path)
            && let Some(settings) = parse(file::split_mark(&text).1)
        {
            layers.push((path, settings));
        }
    }
    layers
}

fn get<'a>(settings: &'a Value, key: &str) -> Option<&'a Value> {
    key.split('.').try_fold(settings, |value, part| value.get(part))
}

fn first<'a>(layers: &'a Layers<Value>, key: &str) -> Option<(&'a PathBuf, &'a Value)> {
    layers.iter().find_map(|(path, settings)| Some((path, get(settings, key)?)))
}

/// The files in which the list at `key` has such an entry. The client joins the lists of all its files.
fn lists_with<'a>(layers: &'a Layers<Value>, key: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<&'a PathBuf> {
    let mut found = Vec::new();
    for (path, settings) in layers {
        if let Some(Value::Array(list)) = get(settings, key)
            && list.iter().filter_map(Value::as_str).any(&is_wanted)
        {
            found.push(path);
        }
    }
    found
}

fn hooks_off(layers: &Layers<Value>, key: &str, off: bool) -> Option<String> {
    let (path, value) = first(layers, key)?;
    (value == off).then(|| format!("hooks are turned off by {key} in {}, so Tenure's will not run", path.display()))
}
