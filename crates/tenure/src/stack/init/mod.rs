//! `tenure init` with no client: writes a `tenure.toml` from the files that a project already has.

mod compose;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod yaml;

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tenure_core::api::config::detect::{self, Kind, Outline, Runs};
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_core::model::text::{clip, printable};
use tenure_sys::log::LogFailure;

use self::compose::Compose;
use crate::cli::Format;
use crate::cli::table::{self, Cell};

const PNPM_WORKSPACE: &str = "pnpm-workspace.yaml";

#[derive(Serialize)]
struct Config<'a> {
    file: String,
    written: bool,
    services: Vec<&'a str>,
    text: &'a str,
}

pub(crate) fn main(dry_run: bool, format: Format) -> Result<u8> {
    let here = std::env::current_dir().cannot("find the current folder")?;
    let folder = detect::folder_for_init(&here, &[&compose::FILE_NAMES[..], &[PNPM_WORKSPACE]].concat());
    if !dry_run && let Some(existing) = detect::existing_config(&here) {
        return Err(exists_already(&existing));
    }
    let mut outline = Outline::of_folder(folder, pnpm_globs(folder)?)?;
    if let Some(file) = first_of(folder, &compose::FILE_NAMES) {
        let mut compose = Compose::default();
        for file in [file].into_iter().chain(first_of(folder, &compose::OVERRIDE_NAMES)) {
            compose.read(&file, &detect::read_text(&file)?)?;
        }
        compose.add_to(&mut outline)?;
    }
    let (path, text) = outline.to_config(folder)?;
    if !dry_run {
        create(&path, &text)?;
    }
    let services = outline.entries.iter().map(|entry| entry.name.as_str()).collect();
    let config = Config { file: path.to_string_lossy().into_owned(), written: !dry_run, services, text: &text };
    format.print(&config, || if dry_run { text.clone() } else { describe(&config.file, &outline) })?;
    Ok(0)
}

fn first_of(folder: &Path, names: &[&str]) -> Option<PathBuf> {
    names.iter().find(|name| detect::has_file(folder, name)).map(|name| folder.join(name))
}

fn pnpm_globs(folder: &Path) -> Result<Vec<String>> {
    let Some(file) = first_of(folder, &[PNPM_WORKSPACE]) else { return Ok(Vec::new()) };
    let root = yaml::parse(&file, &detect::read_text(&file)?)?;
    let Some(packages) = root.get("packages") else { return Ok(Vec::new()) };
    if packages.text().is_some() {
        return Err(yaml::error_at(&file, packages.line, "`packages` should be a list, with `- ` before each glob"));
    }
    // An alias can repeat a long text many times. A glob that is cut here is still over the limit, and is refused.
    Ok(packages.list().iter().filter_map(|glob| glob.text()).take(2048).map(|glob| clip(glob, 2048).into()).collect())
}

fn exists_already(path: &Path) -> Error {
    Error::failed(format!(
        "{} exists already, and is left as it is; `tenure init --dry-run` prints what would be written",
        path.display()
    ))
}

/// `create_new` fails for anything at that path, also for a link that leads nowhere and a file that has just appeared.
fn create(path: &Path, text: &str) -> Result<()> {
    let mut file = match File::create_new(path) {
        Err(why) if why.kind() == ErrorKind::AlreadyExists => return Err(exists_already(path)),
        created => created.cannot(format_args!("write {}", path.display()))?,
    };
    let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
    if written.is_err() {
        // Part of a file might parse, and would stop the next `init`.
        drop(file);
        fs::remove_file(path).log_failure();
    }
    written.cannot(format_args!("write {}", path.display()))
}

fn describe(file: &str, outline: &Outline) -> String {
    let mut text = if outline.entries.is_empty() {
        format!("Wrote {}, with an example to fill in: nothing to run was found.\n", printable(file))
    } else {
        format!("Wrote {}:\n", printable(file))
    };
    let mut has_new_ports = false;
    let mut rows = Vec::new();
    for entry in &outline.entries {
        let what = match (&entry.runs, &entry.cwd) {
            (Runs::Command(line), Some(cwd)) => format!("{}, in {cwd}", clip(line, 100)),
            (Runs::Command(line), None) => clip(line, 100).into_owned(),
            (Runs::Compose(service), _) => format!("the Compose service {service}"),
        };
        has_new_ports |= entry.kind == Kind::Server && !entry.has_fixed_port && outline.entries.len() > 1;
        rows.push([Cell::new(format!("  {}", entry.name)), Cell::new(what)]);
    }
    text += &table::list(rows);
    for note in &outline.notes {
        text += &format!("{}\n", printable(note));
    }
    for entry in outline.entries.iter().filter(|entry| entry.has_fixed_port) {
        text += &format!("{} keeps a fixed port, so two worktrees can't both run it: pass it {{port}}.\n", entry.name);
    }
    if has_new_ports {
        text += "$PORT and {port} differ in each worktree: pass {NAME.url} or {NAME.port} where the code expects a fixed port.\n";
    }
    if !outline.entries.is_empty() {
        text += "Read it over, then run `tenure up`.\n";
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_appears_after_the_check_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tenure.toml");
        fs::write(&path, "theirs").unwrap();
        assert!(create(&path, "ours").unwrap_err().to_string().contains("exists already"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "theirs");
    }
}
