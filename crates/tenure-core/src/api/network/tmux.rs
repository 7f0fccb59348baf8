//! tmux finds its server through a file, and runs every command in that server's network. So each network gets its own.

use std::fs;
use std::path::{Path, PathBuf};

use tenure_sys::log::LogFailure;
use tenure_sys::process;

use crate::model::names::stable_hash;
use crate::store::{create_folder, log_unless_missing};

/// tmux adds about 20 bytes to its folder, and the path of a socket has at most 107.
const MAX_FOLDER: usize = 80;

/// Where the sockets go if the network's own folder has too long a path. tmux checks the owner of what it makes there.
fn substitute_for(network_folder: &Path) -> Option<PathBuf> {
    let path = network_folder.as_os_str().as_encoded_bytes();
    if path.len() <= MAX_FOLDER {
        return None;
    }
    Some(format!("/tmp/tenure-tmux-{:x}", stable_hash(path.iter().copied())).into())
}

pub(super) fn keep_apart(network_folder: &Path) {
    let substitute = substitute_for(network_folder);
    if let Some(folder) = &substitute {
        create_folder(folder).log_failure();
    }
    let folder = substitute.as_deref().unwrap_or(network_folder);
    process::set_variable("TMUX_TMPDIR", Some(folder.as_os_str())).log_failure();
}

/// For the end of the network.
pub(super) fn remove_substitute(network_folder: &Path) {
    if let Some(folder) = substitute_for(network_folder) {
        log_unless_missing(fs::remove_dir_all(folder));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_path_gets_a_short_folder_of_its_own() {
        let [one, two] = ["one", "two"].map(|name| substitute_for(&Path::new(&"x".repeat(80)).join(name)).unwrap());
        assert!(one != two && one.as_os_str().len() <= MAX_FOLDER);
        assert_eq!(substitute_for(Path::new("/short")), None);
    }
}
