//! Where a `cd` leads, worked out from the text and from what a hook has found on the disk.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::UNKNOWN;
use crate::model::names::stable_hash;

/// Paths start with a drive, and may have backslashes.
const HAS_DRIVES: bool = cfg!(windows);
/// A longer path is replaced by its hash, so that a line of many `cd`s can't use much memory.
const MAX_PATH: usize = 4096;
const CURRENT_FOLDER: [&str; 4] = ["$PWD", "${PWD}", "$(pwd)", "`pwd`"];

/// What is known of the paths that [`join`] gives for one line. A path that is not here is taken as it is.
pub(crate) type Folders = BTreeMap<String, Found>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    /// It is the folder that has this real path.
    At(String),
    /// It can't be entered, and the shell said so.
    Refused,
    /// It can't be entered, and the line has nothing that would have removed it.
    Missing,
    /// It can't be entered, but may have been there while the line ran.
    Gone,
}

/// Stands for a folder that may be `folder` or another. It equals no real path.
pub(crate) fn uncertain(folder: &str) -> String {
    join(folder, "$MAYBE")
}

/// Whether only the shell knows which folder a result of [`join`] is.
pub fn is_uncertain(folder: &str) -> bool {
    !folder.split('/').all(is_plain_name)
}

/// The folder that `target` names for a shell in `from`.
///
/// A part that only the shell could expand, such as `~` or `$DIR`, stays as it is written. The result
/// is then no real path, and equals only one that was reached with the same words.
pub fn join(from: &str, target: &str) -> String {
    let mut target = with_slashes(target);
    for spelling in CURRENT_FOLDER {
        if target == spelling || target.starts_with(&format!("{spelling}/")) {
            target = target.replacen(spelling, ".", 1);
        }
    }
    let is_absolute = target.starts_with('/') || (HAS_DRIVES && target.get(1..2) == Some(":"));
    let whole = if is_absolute { target } else { format!("{}/{target}", with_slashes(from)) };

    let mut parts: Vec<&str> = Vec::new();
    for part in whole.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| is_plain_name(last)) => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    let root = if whole.starts_with('/') { "/" } else { "" };
    let path = format!("{root}{}", parts.join("/"));
    if path.len() > MAX_PATH { format!("/${:x}", stable_hash(path.bytes())) } else { path }
}

/// The file that an expanded word names for a command in `folder`. `None` if only running the line would tell.
pub fn known_path(folder: Option<&str>, word: &str) -> Option<String> {
    let folder = if word.starts_with('/') { "/" } else { folder? };
    Some(join(folder, word)).filter(|path| !path.contains(UNKNOWN))
}

fn with_slashes(path: &str) -> String {
    if HAS_DRIVES { path.replace('\\', "/") } else { path.into() }
}

fn is_plain_name(part: &str) -> bool {
    !matches!(part, ".." | "-") && !part.contains(['$', '`', '~', ')', '}'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_folder_are_equal() {
        for target in ["web", "./web/", "/p/web", "$PWD/web", "api/../web", "$(pwd)/web"] {
            assert_eq!(join("/p", target), "/p/web", "{target}");
        }
    }

    #[test]
    fn what_the_shell_would_expand_is_never_guessed() {
        for target in ["$DIR/..", "~/..", "-", "$PWDX", "$(dirname a/b)/.."] {
            assert_ne!(join("/p", target), "/p", "{target}");
        }
    }
}
