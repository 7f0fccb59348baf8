//! Finding and reading launchers and unit files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tenure_core::api::slices;
use tenure_core::model::text::decode;

use super::launcher::{self, Language};
use super::rules::{Finding, Rules, unread};
use super::unit_file;

const MAX_FILE: u64 = 8 << 20;
const MAX_ENTRIES: usize = 1_000_000;
/// Other people's code and build products. One that is given as a path is still read.
const SKIPPED: &[&str] = &["node_modules", "target", ".venv", "venv", "site-packages", "__pycache__"];
const FIX: &str = "make it readable, or accept this in the config";

pub(super) fn scan(paths: &[PathBuf], rules: &Rules) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut pending: Vec<_> = paths.iter().rev().map(|path| (path.clone(), true)).collect();
    for visited in 0.. {
        let Some((path, is_given)) = pending.pop() else { break };
        if visited == MAX_ENTRIES {
            findings.push(unread(path.display(), "it lies beyond the first million files", "give narrower paths"));
            break;
        }
        let read = match fs::metadata(&path) {
            // A link to a folder could lead out of the given ones, or round in a circle.
            Ok(found) if found.is_dir() && !is_given && path.is_symlink() => Ok(()),
            Ok(found) if found.is_dir() => children_to_visit(&path).map(|children| pending.extend(children)),
            Ok(found) if found.is_file() => judge(&path, is_given, rules).map(|found| findings.extend(found)),
            Ok(_) if is_given => Err(io::Error::other("it is neither a file nor a folder")),
            Err(error) if is_given || error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        };
        if let Err(error) = read {
            findings.push(unread(path.display(), error, FIX));
        }
    }
    findings
}

/// A folder's entries for the stack of [`scan`]. They are in reverse order, and marked as not given by the user.
fn children_to_visit(folder: &Path) -> io::Result<Vec<(PathBuf, bool)>> {
    let mut children = Vec::new();
    for entry in entries(folder)?.into_iter().rev() {
        let is_wanted = if folder.ends_with(".git") {
            entry.ends_with("hooks")
        } else {
            !SKIPPED.iter().any(|name| entry.ends_with(name) && entry.is_dir())
        };
        if is_wanted {
            children.push((entry, false));
        }
    }
    Ok(children)
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    Ok(entries)
}

/// A folder that is missing has no entries. One that can't be read is an error.
fn entries_if_any(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match entries(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        result => result,
    }
}

fn read_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read(path: &Path) -> io::Result<String> {
    match read_up_to(path, MAX_FILE + 1)? {
        bytes if bytes.len() as u64 > MAX_FILE => Err(io::Error::other("it is larger than 8 MiB")),
        bytes => Ok(decode(&bytes).0),
    }
}

fn judge(path: &Path, is_given: bool, rules: &Rules) -> io::Result<Vec<Finding>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name.ends_with(".service") {
        return judge_unit(path, true, rules).map(Vec::from_iter);
    }
    let language = match Language::of_name(&name) {
        None if is_given || path.extension().is_none() => {
            Language::of_first_line(decode(&read_up_to(path, 256)?).0.lines().next().unwrap_or_default())
        }
        language => language,
    };
    match language {
        Some(language) => Ok(launcher::judge(&path.to_string_lossy(), &read(path)?, language, rules)),
        None if is_given => Err(io::Error::other("neither its name nor a #! line says shell, JavaScript or Python")),
        None => Ok(Vec::new()),
    }
}

fn judge_unit(path: &Path, any_program: bool, rules: &Rules) -> io::Result<Option<Finding>> {
    let mut drop_ins = entries_if_any(&path.with_extension("service.d"))?;
    drop_ins.retain(|file| file.extension().is_some_and(|extension| extension == "conf") && file.is_file());
    let texts = [path.to_path_buf()].iter().chain(&drop_ins).map(|file| read(file)).collect::<io::Result<Vec<_>>>()?;
    Ok(unit_file::judge(&path.to_string_lossy(), &texts, any_program, rules))
}

/// The user's own units, running or not.
pub(super) fn installed_units(rules: &Rules) -> Vec<Finding> {
    let Ok(folder) = slices::unit_folder() else { return Vec::new() };
    let files = match entries_if_any(&folder) {
        Ok(files) => files,
        Err(error) => return vec![unread(folder.display(), error, FIX)],
    };
    let units = files.iter().filter(|file| file.extension().is_some_and(|it| it == "service") && file.is_file());
    let judge =
        |unit: &PathBuf| judge_unit(unit, false, rules).unwrap_or_else(|why| Some(unread(unit.display(), why, FIX)));
    units.filter_map(judge).collect()
}
