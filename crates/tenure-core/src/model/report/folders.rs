//! What the folders in a client's line really are. The hook looks, and keeps the answers in a label.

use super::{line, look_ups, spellings};
use crate::model::record::Record;
use crate::model::shell::folder::{Folders, Found};
use crate::model::shell::steps::Step;

/// The label that holds [`Folders`] as JSON. It has only the paths that are not what they seem.
pub const LABEL: &str = "tenure.folders";
/// No more folders of one line are looked at.
const MAX_FOLDERS: usize = 32;

/// What the disk shows for a path.
pub enum OnDisk {
    /// A folder with this real path.
    Folder(String),
    /// Nothing that can be entered.
    Nothing,
    /// Only the shell could expand the path.
    NotKnown,
}

pub(super) fn of(record: &Record) -> Folders {
    if record.reported_by.is_none() {
        return Folders::new();
    }
    record.labels.get(LABEL).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

pub(super) fn real(record: &Record, folder: String) -> String {
    match of(record).remove(&folder) {
        Some(Found::At(real)) => real,
        _ => folder,
    }
}

/// Finds out about the folders of a line that has ended. `output` is what it printed, if it failed.
pub fn survey(record: &Record, output: &str, look: impl Fn(&str) -> OnDisk) -> Folders {
    let (mut folders, mut seen) = (Folders::new(), Vec::new());
    // After a `cd` that failed, the later ones lead elsewhere, and the line is read again.
    'reading: loop {
        let steps = line::steps_in(record, &folders);
        for step in &steps {
            let path = match &step.target {
                Some(target) => target.clone(),
                None if runs_nothing(step) => continue,
                None => spellings::canonical(&step.words, &step.folder).1,
            };
            if seen.len() >= MAX_FOLDERS || seen.contains(&path) {
                continue;
            }
            seen.push(path.clone());
            match look(&path) {
                OnDisk::Folder(real) if real != path => {
                    folders.insert(path, Found::At(real));
                }
                OnDisk::Nothing if step.target.is_some() => {
                    folders.insert(path, absence(step, &steps, output));
                    continue 'reading;
                }
                _ => {}
            }
        }
        return folders;
    }
}

/// What it means that the folder of this `cd` is not there after the line.
fn absence(cd: &Step, steps: &[Step], output: &str) -> Found {
    let is_only_one = steps.iter().filter(|step| step.target == cd.target).count() == 1;
    if is_only_one && !cd.may_repeat && output.lines().any(|line| is_complaint(line, &cd.words)) {
        return Found::Refused;
    }
    // The first command that runs in a folder does not remove it, and nor does a test.
    let after = steps.iter().skip_while(|step| step.target != cd.target).filter(|step| !runs_nothing(step));
    if after.skip(1).all(|step| spellings::is_test(&spellings::canonical(&step.words, &step.folder).0)) {
        Found::Missing
    } else {
        Found::Gone
    }
}

/// Whether it only looks something up, or ends the shell.
fn runs_nothing(step: &Step) -> bool {
    let (words, _) = spellings::canonical(&step.words, &step.folder);
    step.words[0] == "exit" || look_ups::classify(&words) == Some(look_ups::Kind::LookUp)
}

/// Whether a line of output is the shell's message that this `cd` has failed.
fn is_complaint(line: &str, cd: &[String]) -> bool {
    let [program, .., folder] = cd else { return false };
    let Some((_, message)) = line.trim_end().split_once(&format!("{program}:")) else { return false };
    // Bash puts the cause after the folder, and zsh and dash before it.
    message.starts_with(&format!(" {folder}: ")) || message.ends_with(&format!(" {folder}"))
}
