//! The packages of an npm, Yarn, pnpm or Bun workspace.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::PACKAGE;
use crate::model::error::{Error, Result};
use crate::model::glob::Glob;

const MAX_GLOBS: usize = 1024;
const MAX_FOLDERS: usize = 50_000;

/// The folders that the globs name and that have a `package.json`, relative to `root`.
pub(super) fn members(root: &Path, globs: &[String]) -> Result<BTreeSet<PathBuf>> {
    if globs.len() > MAX_GLOBS {
        return Err(Error::usage(format!("there are {} globs: the most is {MAX_GLOBS}", globs.len())));
    }
    let (mut members, mut excluded, mut seen) = (BTreeSet::new(), Vec::new(), 0);
    for text in globs {
        let text = text.replace('\\', "/");
        if text.starts_with('!') {
            excluded.push(Glob::parse(&text)?);
            continue;
        }
        let glob = Glob::parse(&format!("./{text}/{PACKAGE}"))?;
        let base = Path::new(&glob.base);
        let start = if glob.covers_all_of_base() { base.parent().unwrap_or(base) } else { base };
        let mut waiting = vec![(start.to_path_buf(), 0)];
        while let Some((folder, depth)) = waiting.pop() {
            seen += 1;
            if seen > MAX_FOLDERS {
                return Err(Error::usage(format!("the globs cover over {MAX_FOLDERS} folders; narrow '{text}'")));
            }
            if glob.covers(&folder.join(PACKAGE)) && root.join(&folder).join(PACKAGE).is_file() {
                members.insert(folder.clone());
            }
            if glob.covers_all_of_base() {
                break;
            }
            // A glob may name a folder that this checkout lacks.
            let Ok(entries) = fs::read_dir(root.join(&folder)) else { continue };
            for entry in entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
                let name = entry.file_name();
                let is_hidden = name == "node_modules" || name.as_encoded_bytes().starts_with(b".");
                if !is_hidden && glob.may_cover(&name, depth + 1) {
                    waiting.push((folder.join(name), depth + 1));
                }
            }
        }
    }
    members
        .retain(|folder| *folder != Path::new("") && !excluded.iter().any(|glob| glob.covers(&folder.join(PACKAGE))));
    Ok(members)
}
