//! `MANIFEST.json`: the SHA-256 of every other file of a run.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::text::Context;

pub const NAME: &str = "MANIFEST.json";
/// Far more than a run has. `verify` may be pointed at any folder.
const ENTRY_LIMIT: usize = 2_000;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub sha256: BTreeMap<String, String>,
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Manifest {
    /// Of the files that `dir` has now.
    pub fn of(dir: &Path) -> Result<Self, String> {
        let mut sha256 = BTreeMap::new();
        let (mut folders, mut entries) = (vec![String::new()], 0);
        while let Some(folder) = folders.pop() {
            let path = dir.join(&folder);
            for entry in fs::read_dir(&path).cannot(format!("list {}", path.display()))? {
                let entry = entry.cannot(format!("list {}", path.display()))?;
                let name = format!("{folder}{}", entry.file_name().to_string_lossy());
                let kind = entry.file_type().cannot(format!("examine {name}"))?;
                entries += 1;
                if entries > ENTRY_LIMIT {
                    return Err(format!("there are more than {ENTRY_LIMIT} files"));
                } else if kind.is_dir() {
                    folders.push(name + "/");
                } else if !kind.is_file() {
                    // A link may lead anywhere, and a FIFO would never end.
                    return Err(format!("{name} is not a regular file"));
                } else if name != NAME {
                    let digest = Sha256::digest(super::read(dir, &name)?);
                    sha256.insert(name, hex(&digest));
                }
            }
        }
        Ok(Self { sha256 })
    }

    pub fn differences(&self, found: &Self) -> Vec<String> {
        let listed = self.sha256.iter().filter_map(|(name, hash)| match found.sha256.get(name) {
            None => Some(format!("{name} is missing")),
            Some(now) if now != hash => Some(format!("{name} was changed")),
            Some(_) => None,
        });
        let added = found.sha256.keys().filter(|name| !self.sha256.contains_key(*name));
        listed.chain(added.map(|name| format!("{name} was added"))).collect()
    }
}
