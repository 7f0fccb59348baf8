//! A subject is a supervisor, described by an adapter file. `docs/internals/conform.md` has the format.

mod ability;
mod adapter;
pub mod systemd;
mod template;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub use ability::Ability;
pub use adapter::{Adapter, Operation, PrivatePorts, Record, WorktreeCommands};
use serde::{Deserialize, Serialize};
pub use template::{Template, Values};

use crate::text::Context;

const SHIPPED: [(&str, &str); 6] = [
    ("tenure", include_str!("../../adapters/tenure.toml")),
    ("tenure-docker", include_str!("../../adapters/tenure-docker.toml")),
    ("timeout", include_str!("../../adapters/timeout.toml")),
    ("systemd-run", systemd::ADAPTER),
    ("pm2", include_str!("../../adapters/pm2.toml")),
    ("stand-in", STAND_IN),
];
pub const STAND_IN: &str = include_str!("../../adapters/stand-in.toml");
const SIZE_LIMIT: u64 = 64 * 1024;

/// An adapter's text, and where it came from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    pub origin: String,
    pub text: String,
    /// The adapter file's folder, for `{here}`.
    pub folder: PathBuf,
}

impl Source {
    /// A shipped adapter by its name, or else a file.
    pub fn find(subject: &str) -> Result<Self, String> {
        let origin = subject.to_owned();
        if let Some((_, text)) = SHIPPED.iter().find(|(name, _)| *name == subject) {
            let (text, folder) = ((*text).to_owned(), PathBuf::from("/"));
            return Ok(Self { origin, text, folder });
        }
        let mut text = String::new();
        fs::File::open(subject).and_then(|file| file.take(SIZE_LIMIT + 1).read_to_string(&mut text)).map_err(
            |cause| {
                let names = SHIPPED.map(|(name, _)| name).join(", ");
                format!("cannot read {subject}: {cause}; give an adapter file or one of {names}")
            },
        )?;
        if text.len() as u64 > SIZE_LIMIT {
            return Err(format!("{subject}: an adapter may have at most 64 KiB"));
        }
        let mut folder = std::path::absolute(subject).cannot(format!("locate {subject}"))?;
        folder.pop();
        Ok(Self { origin, text, folder })
    }

    pub fn parse(&self) -> Result<Adapter, String> {
        Adapter::parse(&self.text).map_err(|problem| format!("{}:{problem}", self.origin))
    }
}

/// `PATH`, made absolute because a subject runs in another folder.
pub fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    env::split_paths(&path).filter_map(|folder| std::path::absolute(Path::new(".").join(folder)).ok()).collect()
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    search_path().into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_adapter_is_valid_and_has_its_name() {
        for (name, text) in SHIPPED {
            assert_eq!(Adapter::parse(text).unwrap().name, name);
        }
    }
}
